package main

import (
	"archive/tar"
	"bytes"
	"compress/gzip"
	"io/fs"
	"maps"
	"path"
	"slices"
	"time"
)

// The modes of files in archives and layers.
const (
	readable   = 0o644
	executable = 0o755
)

type file struct {
	content []byte
	mode    int64
}

// tree maps relative paths to files. Their folders are implied.
type tree map[string]file

// add copies every file of a file system to under a folder.
func (t tree) add(folder string, source fs.FS) error {
	return fs.WalkDir(source, ".", func(name string, entry fs.DirEntry, err error) error {
		if err != nil || entry.IsDir() {
			return err
		}
		content, err := fs.ReadFile(source, name)
		t[path.Join(folder, name)] = file{content, readable}
		return err
	})
}

// tar depends on nothing but the tree: entries are sorted, belong to root and have a fixed time.
func (t tree) tar() ([]byte, error) {
	headers := map[string]*tar.Header{}
	for name, f := range t {
		headers[name] = &tar.Header{Typeflag: tar.TypeReg, Mode: f.mode, Size: int64(len(f.content))}
		for folder := path.Dir(name); folder != "."; folder = path.Dir(folder) {
			headers[folder+"/"] = &tar.Header{Typeflag: tar.TypeDir, Mode: executable}
		}
	}
	var out bytes.Buffer
	writer := tar.NewWriter(&out)
	for _, name := range slices.Sorted(maps.Keys(headers)) {
		header := headers[name]
		// GNU tar warns about the Unix epoch.
		header.Name, header.ModTime = name, time.Date(2000, time.January, 1, 0, 0, 0, 0, time.UTC)
		if err := writer.WriteHeader(header); err != nil {
			return nil, err
		}
		if _, err := writer.Write(t[name].content); err != nil {
			return nil, err
		}
	}
	err := writer.Close()
	return out.Bytes(), err
}

func (t tree) compressed() ([]byte, error) {
	archive, err := t.tar()
	if err != nil {
		return nil, err
	}
	var out bytes.Buffer
	writer := gzip.NewWriter(&out)
	if _, err := writer.Write(archive); err != nil {
		return nil, err
	}
	err = writer.Close()
	return out.Bytes(), err
}
