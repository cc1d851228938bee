package reload

import (
	"errors"
	"os"
	"path/filepath"
	"testing"
)

func TestOnlySettledAndSoundFilesAreTaken(t *testing.T) {
	path := filepath.Join(t.TempDir(), "file")
	write := func(text string) {
		err := os.Remove(path)
		if text != "gone" {
			err = os.WriteFile(path, []byte(text), 0o600)
		}
		if err != nil {
			t.Fatal(err)
		}
	}
	write("one")
	v, err := Load(func() ([]string, error) { return []string{path}, nil }, func(files []File, _ *string) (*string, error) {
		if text := string(files[0].Data); text != "bad" {
			return &text, nil
		}
		return nil, errors.New("bad")
	})
	if err != nil {
		t.Fatal(err)
	}
	for i, step := range []struct {
		write, want string
		fails       bool
	}{
		{"tw", "one", false}, {"two", "one", false}, {"", "two", false},
		{"bad", "two", false}, {"", "two", true}, {"", "two", false},
		{"gone", "two", false}, {"", "two", true}, {"", "two", false},
		{"six", "two", false}, {"", "six", false},
	} {
		if step.write != "" {
			write(step.write)
		}
		if _, err := v.look(); *v.Get() != step.want || (err != nil) != step.fails {
			t.Errorf("step %d: %q, %v", i, *v.Get(), err)
		}
	}
}
