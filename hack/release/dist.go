package main

import (
	"crypto/sha256"
	"fmt"
	"log"
	"maps"
	"os"
	"path/filepath"
	"slices"
)

// writeArchives writes an archive for each platform, one of the manifests, and their checksums in
// the format of sha256sum.
func (r release) writeArchives() error {
	license, err := r.license()
	if err != nil {
		return err
	}
	manifests := tree{"LICENSE": license}
	for _, folder := range []string{"manifests", "examples"} {
		if err := manifests.add(folder, os.DirFS(filepath.Join(r.root, folder))); err != nil {
			return err
		}
	}
	prefix := "understudy_" + r.version + "_"
	archives := map[string]tree{prefix + "manifests.tar.gz": manifests}
	for _, b := range r.binaries {
		archives[prefix+b.os+"_"+b.arch+".tar.gz"] = tree{"LICENSE": license, program: {b.content, executable}}
	}

	var checksums []byte
	for _, name := range slices.Sorted(maps.Keys(archives)) {
		archive, err := archives[name].compressed()
		if err != nil {
			return err
		}
		if err := r.write(name, archive); err != nil {
			return err
		}
		checksums = fmt.Appendf(checksums, "%x  %s\n", sha256.Sum256(archive), name)
	}
	return r.write(prefix+"checksums.txt", checksums)
}

func (r release) license() (file, error) {
	content, err := os.ReadFile(filepath.Join(r.root, "LICENSE"))
	return file{content, readable}, err
}

func (r release) write(name string, content []byte) error {
	path := filepath.Join(r.out, name)
	log.Printf("Writing %s", path)
	return os.WriteFile(path, content, readable)
}
