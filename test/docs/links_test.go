// Package docs_test checks that the Markdown files, and the code that names them, point at what exists.
package docs_test

import (
	"io/fs"
	"os"
	"path"
	"regexp"
	"slices"
	"strings"
	"testing"

	"dlnode/internal/base/testutil"
)

var (
	repository = os.DirFS("../..")

	link        = regexp.MustCompile(`\]\(([^)\s]+)\)`)
	heading     = regexp.MustCompile(`(?m)^#+ (.+)$`)
	punctuation = regexp.MustCompile(`[^\pL\pN _-]`)
	pageName    = regexp.MustCompile(`\bdocs/\w+\.md`)
)

func read(t *testing.T, name string) string {
	t.Helper()
	text, err := fs.ReadFile(repository, name)
	testutil.Must(t, err)
	return string(text)
}

// files returns the repository's files with one of the extensions, leaving out test data and release archives.
func files(t *testing.T, extensions ...string) (names []string) {
	t.Helper()
	testutil.Must(t, fs.WalkDir(repository, ".", func(name string, entry fs.DirEntry, err error) error {
		switch {
		case err != nil:
			return err
		case entry.IsDir() && slices.Contains([]string{".git", "testdata", "dist"}, entry.Name()):
			return fs.SkipDir
		case slices.Contains(extensions, path.Ext(name)):
			names = append(names, name)
		}
		return nil
	}))
	if len(names) == 0 {
		t.Fatalf("found no files that end in %v", extensions)
	}
	return names
}

// anchors returns the anchors that GitHub gives to a page's headings.
func anchors(page string) (all []string) {
	for _, match := range heading.FindAllStringSubmatch(page, -1) {
		words := punctuation.ReplaceAllString(strings.ToLower(match[1]), "")
		all = append(all, strings.ReplaceAll(words, " ", "-"))
	}
	return all
}

func TestRelativeLinksResolve(t *testing.T) {
	for _, page := range files(t, ".md") {
		for _, match := range link.FindAllStringSubmatch(read(t, page), -1) {
			if strings.Contains(match[1], "://") {
				continue
			}
			file, anchor, hasAnchor := strings.Cut(match[1], "#")
			target := page
			if file != "" {
				target = path.Join(path.Dir(page), file)
			}
			if _, err := fs.Stat(repository, target); err != nil {
				t.Errorf("%s links to %s: %v", page, match[1], err)
			} else if hasAnchor && !slices.Contains(anchors(read(t, target)), anchor) {
				t.Errorf("%s links to %s, but %s has no such heading", page, match[1], target)
			}
		}
	}
}

func TestPagesThatCodeNamesExist(t *testing.T) {
	for _, name := range files(t, ".go", ".yml", ".yaml", ".conf", ".sh", ".service") {
		for _, page := range pageName.FindAllString(read(t, name), -1) {
			if _, err := fs.Stat(repository, page); err != nil {
				t.Errorf("%s names a page: %v", name, err)
			}
		}
	}
}
