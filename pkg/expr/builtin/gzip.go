package builtin

import (
	"bytes"
	"compress/gzip"
	"errors"
	"fmt"
	"io"
)

// MaxDecompressedSize caps the bytes that Gunzip gives.
const MaxDecompressedSize = 8 << 20

// Gzip compresses text. The same text always gives the same bytes.
func Gzip(text string) ([]byte, error) {
	var packed bytes.Buffer
	writer := gzip.NewWriter(&packed)
	if _, err := io.WriteString(writer, text); err != nil {
		return nil, err
	}
	if err := writer.Close(); err != nil {
		return nil, err
	}
	return packed.Bytes(), nil
}

// Gunzip undoes Gzip.
func Gunzip(packed []byte) (string, error) {
	reader, err := gzip.NewReader(bytes.NewReader(packed))
	if err != nil {
		return "", errors.New("not gzip data")
	}
	text, err := io.ReadAll(io.LimitReader(reader, MaxDecompressedSize+1))
	if err != nil {
		return "", fmt.Errorf("damaged gzip data: %w", err)
	}
	if len(text) > MaxDecompressedSize {
		return "", fmt.Errorf("the data decompresses to more than %d bytes", MaxDecompressedSize)
	}
	return string(text), nil
}
