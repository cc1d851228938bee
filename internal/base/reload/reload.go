// Package reload keeps a value in step with the files that it is made from.
//
// It compares contents, not times, so it follows a file that is rewritten,
// renamed over, or swapped behind a symbolic link.
package reload

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"slices"
	"sync/atomic"
	"time"

	"github.com/hashicorp/go-hclog"

	"dlnode/internal/base/wait"
)

const (
	period      = 500 * time.Millisecond
	maxFileSize = 16 << 20
)

// File is a file's contents at one moment.
type File struct {
	Path string
	Data []byte
}

// Value is what was last made from files that were sound.
type Value[T any] struct {
	list    func() ([]string, error)
	parse   func(files []File, previous *T) (*T, error)
	current atomic.Pointer[T]

	judged, seen reading // what parse last got, and what the last look found
}

type reading struct {
	files []File
	err   error
}

func (r reading) equal(other reading) bool {
	return fmt.Sprint(r.err) == fmt.Sprint(other.err) &&
		slices.EqualFunc(r.files, other.files, func(a, b File) bool { return a.Path == b.Path && bytes.Equal(a.Data, b.Data) })
}

// Load makes the first value, for which parse gets a nil previous one.
func Load[T any](list func() ([]string, error), parse func(files []File, previous *T) (*T, error)) (*Value[T], error) {
	v := &Value[T]{list: list, parse: parse}
	v.seen = v.read()
	if err := v.judge(); err != nil {
		return nil, err
	}
	return v, nil
}

// Get returns the current value. It is another pointer after each change.
func (v *Value[T]) Get() *T { return v.current.Load() }

func (v *Value[T]) read() reading {
	paths, err := v.list()
	if err != nil {
		return reading{err: err}
	}
	files := make([]File, len(paths))
	for i, path := range paths {
		data, err := readFile(path)
		if err != nil {
			return reading{err: err}
		}
		files[i] = File{path, data}
	}
	return reading{files: files}
}

func readFile(path string) ([]byte, error) {
	switch info, err := os.Stat(path); {
	case err != nil:
		return nil, err
	case !info.Mode().IsRegular() || info.Size() > maxFileSize:
		return nil, fmt.Errorf("%s: want a regular file of up to %d bytes", path, maxFileSize)
	}
	file, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	data, err := io.ReadAll(io.LimitReader(file, maxFileSize))
	return data, errors.Join(err, file.Close())
}

func (v *Value[T]) judge() error {
	if v.judged = v.seen; v.seen.err != nil {
		return v.seen.err
	}
	next, err := v.parse(v.seen.files, v.Get())
	if err == nil {
		v.current.Store(next)
	}
	return err
}

// look takes a change once two looks in a row agree on it, so that a file is
// not taken while it is being written, nor a certificate before its key.
func (v *Value[T]) look() (changed bool, err error) {
	before := v.seen
	if v.seen = v.read(); !v.seen.equal(before) || v.seen.equal(v.judged) {
		return false, nil
	}
	return true, v.judge()
}

// Watch follows the files until ctx ends. It calls loaded, if set, with each new
// value, and logs once why a change is not taken. Only one Watch may run.
func (v *Value[T]) Watch(ctx context.Context, log hclog.Logger, what string, loaded func(*T)) {
	for wait.Sleep(ctx, period) {
		if changed, err := v.look(); err != nil {
			log.Error("cannot reload "+what+"; the previous ones stay in force", "error", hclog.Quote(err.Error()))
		} else if changed {
			if log.Info("reloaded " + what); loaded != nil {
				loaded(v.Get())
			}
		}
	}
}
