package acl

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"dlnode/internal/base/proof"
	"dlnode/internal/base/reload"
)

// Load reads a file, or all the YAML files under a directory.
func Load(path string) (*reload.Value[Rules], error) {
	return reload.Load(func() ([]string, error) {
		if info, err := os.Stat(path); err != nil || !info.IsDir() {
			return []string{path}, nil
		}
		return yamlFiles(path)
	}, parse)
}

// LoadHome reads what a Java broker with that ROCKETMQ_HOME does: the files
// under conf/acl, and then one more, by default conf/plain_acl.yml.
func LoadHome(home, file string) (*reload.Value[Rules], error) {
	dir, file := filepath.Join(home, "conf", "acl"), filepath.Join(home, file)
	return reload.Load(func() (paths []string, err error) {
		if exists(dir) {
			paths, err = yamlFiles(dir)
		}
		if len(paths) == 0 || exists(file) && !slices.Contains(paths, file) {
			paths = append(paths, file)
		}
		return paths, err
	}, parse)
}

func exists(path string) bool {
	_, err := os.Lstat(path)
	return !errors.Is(err, fs.ErrNotExist)
}

// yamlFiles leaves out hidden names, under which editors and Kubernetes keep copies.
func yamlFiles(dir string) (paths []string, err error) {
	entries, err := os.ReadDir(dir)
	if err != nil {
		return nil, err
	}
	for _, e := range entries {
		path := filepath.Join(dir, e.Name())
		if strings.HasPrefix(e.Name(), ".") {
			continue
		}
		if ext := filepath.Ext(path); ext == ".yml" || ext == ".yaml" {
			paths = append(paths, path)
		} else if e.IsDir() {
			more, err := yamlFiles(path)
			if err != nil {
				return nil, err
			}
			paths = append(paths, more...)
		}
	}
	return paths, nil
}

func parse(files []reload.File, previous *Rules) (*Rules, error) {
	r := &Rules{accounts: map[string]*Account{}, filled: map[string]bool{}}
	var paths []string
	for _, f := range files {
		p := parser{rules: r, path: f.Path}
		if p.file(f.Data); p.err != nil {
			return nil, p.err
		}
		if paths = append(paths, f.Path); previous != nil && previous.filled[f.Path] && !r.filled[f.Path] {
			return nil, fmt.Errorf("%s has become empty, as when writing it fails; to mean that, write accounts: []", f.Path)
		}
	}
	if len(r.filled) == 0 {
		return nil, fmt.Errorf("no accounts or globalWhiteRemoteAddresses are in the files %q", paths)
	}
	r.nodeKeys = proof.Keys{Secrets: r.nodeSecrets(), Whitelisted: r.white.has}
	return r, nil
}
