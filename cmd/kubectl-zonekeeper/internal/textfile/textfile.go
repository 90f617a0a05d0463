// Package textfile reads the files that a user names, within limits that cover the whole input.
package textfile

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

// File is the text of one file, with what a message calls it.
type File struct {
	Name string
	Text []byte
}

// ReadFiles reads files, folders and "-" for stdin, in order, and refuses more than limit bytes in all.
func ReadFiles(paths []string, stdin io.Reader, limit int64) ([]File, error) {
	paths, err := Expand(paths)
	if err != nil {
		return nil, err
	}
	var files []File
	left := limit
	for _, path := range paths {
		if info, err := os.Stat(path); err == nil && info.Size() > left {
			return nil, tooLarge(path, limit)
		}
		text, err := ReadFile(path, stdin, left)
		if errors.Is(err, errTooLarge) {
			err = tooLarge(path, limit)
		}
		if err != nil {
			return nil, err
		}
		files, left = append(files, File{Name(path), text}), left-int64(len(text))
	}
	return files, nil
}

var errTooLarge = errors.New("larger than the limit")

func tooLarge(path string, limit int64) error {
	size := fmt.Sprintf("%d MiB", limit>>20)
	if limit%(1<<30) == 0 {
		size = fmt.Sprintf("%d GiB", limit>>30)
	}
	return fmt.Errorf("%s: the input is %w of %s: pass only the objects that are needed", Name(path), errTooLarge, size)
}

// Read returns the text of r as UTF-8, and refuses more than limit bytes of it. A byte order mark announces UTF-16,
// which Windows PowerShell writes.
func Read(r io.Reader, limit int64) ([]byte, error) {
	text, err := io.ReadAll(io.LimitReader(transform.NewReader(r, unicode.BOMOverride(transform.Nop)), limit+1))
	switch {
	case err != nil:
		return nil, err
	case int64(len(text)) > limit:
		return nil, fmt.Errorf("%w of %d bytes: pass only the objects that are needed", errTooLarge, limit)
	case bytes.Contains(text[:min(len(text), 512)], []byte{0}):
		return nil, errors.New("not text: unpack it if it is compressed, or else save the file as UTF-8")
	}
	return text, nil
}

// ReadFile is Read for the file at path, or for stdin if path is "-". Its errors name the file.
func ReadFile(path string, stdin io.Reader, limit int64) ([]byte, error) {
	r := stdin
	if path != "-" {
		f, err := os.Open(path)
		if err != nil {
			return nil, err
		}
		defer f.Close() //nolint:errcheck // Only read from.
		r = f
	}
	text, err := Read(r, limit)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", Name(path), err)
	}
	return text, nil
}

// Name is what a message calls the file at path.
func Name(path string) string {
	if path == "-" {
		return "standard input"
	}
	return path
}

// Expand replaces each folder with the YAML and JSON files below it, leaving out hidden ones.
func Expand(paths []string) ([]string, error) {
	var files []string
	for _, path := range paths {
		if info, err := os.Stat(path); path == "-" || err != nil || !info.IsDir() {
			files = append(files, path) // Reading it reports any error.
			continue
		}
		before := len(files)
		err := fs.WalkDir(os.DirFS(path), ".", func(name string, entry fs.DirEntry, err error) error {
			switch {
			case err != nil:
				return fmt.Errorf("%s: %w", path, err)
			case name != "." && strings.HasPrefix(entry.Name(), "."):
				if entry.IsDir() {
					return fs.SkipDir
				}
			case !entry.IsDir() && slices.Contains([]string{".yaml", ".yml", ".json"}, strings.ToLower(filepath.Ext(name))):
				files = append(files, filepath.Join(path, name))
			}
			return nil
		})
		if err != nil {
			return nil, err
		}
		if len(files) == before {
			return nil, fmt.Errorf("%s: the folder has no .yaml, .yml or .json file", path)
		}
	}
	return files, nil
}
