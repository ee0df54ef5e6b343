package builtin

import (
	"crypto/rsa"
	"crypto/x509"
	"encoding/json"
	"encoding/pem"
	"errors"
	"fmt"
)

// DecodeX509 reads the first PEM block, a certificate or a certificate request, into JSON whose keys
// are the field names of Go's x509 types. Numbers are float64. PublicKey has N, as a decimal string,
// and E for an RSA key, and is null for any other.
func DecodeX509(text string) (map[string]any, error) {
	block, _ := pem.Decode([]byte(text))
	if block == nil {
		return nil, errors.New("no PEM block found")
	}
	var parsed any
	switch block.Type {
	case "CERTIFICATE":
		certificate, err := x509.ParseCertificate(block.Bytes)
		if err != nil {
			return nil, errors.New("the certificate is malformed")
		}
		certificate.PublicKey = describeKey(certificate.PublicKey)
		parsed = certificate
	case "CERTIFICATE REQUEST":
		request, err := x509.ParseCertificateRequest(block.Bytes)
		if err != nil {
			return nil, errors.New("the certificate request is malformed")
		}
		request.PublicKey = describeKey(request.PublicKey)
		parsed = request
	default:
		return nil, errors.New("the PEM block is neither a certificate nor a certificate request")
	}
	encoded, err := json.Marshal(parsed)
	if err != nil {
		return nil, fmt.Errorf("describing the certificate: %w", err)
	}
	var fields map[string]any
	if err := json.Unmarshal(encoded, &fields); err != nil {
		return nil, fmt.Errorf("describing the certificate: %w", err)
	}
	return fields, nil
}

func describeKey(key any) map[string]any {
	if key, ok := key.(*rsa.PublicKey); ok {
		return map[string]any{"N": key.N.String(), "E": key.E}
	}
	return nil
}
