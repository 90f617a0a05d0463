// Package textfile reads text as editors and shells save it.
package textfile

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"os"
	"unicode/utf8"

	"golang.org/x/text/encoding/unicode"
)

const byteOrderMark = "\uFEFF"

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

// Read returns the text of r as UTF-8 without byte order marks. It takes UTF-8 and UTF-16, which
// Windows PowerShell writes, and refuses more than limit bytes. Line endings stay as they are.
func Read(r io.Reader, limit int64) ([]byte, error) {
	data, err := io.ReadAll(io.LimitReader(r, limit+1))
	if err != nil {
		return nil, err
	}
	if int64(len(data)) > limit {
		return nil, fmt.Errorf("larger than the limit of %d bytes: pass only the objects that are needed", limit)
	}
	if bytes.HasPrefix(data, []byte("\x1f\x8b")) {
		return nil, errors.New("compressed with gzip: unpack it first")
	}
	if order, ok := utf16Order(data); ok {
		if len(data)%2 != 0 {
			return nil, errors.New("UTF-16 text that ends in the middle of a character: the file was cut short")
		}
		if data, err = unicode.UTF16(order, unicode.IgnoreBOM).NewDecoder().Bytes(data); err != nil {
			return nil, fmt.Errorf("decoding UTF-16: %w", err)
		}
	}
	if err := checkText(data); err != nil {
		return nil, err
	}
	// Concatenating files leaves a mark at the start of each part.
	data = bytes.ReplaceAll(data, []byte("\n"+byteOrderMark), []byte("\n"))
	return bytes.TrimLeft(data, byteOrderMark), nil
}

// utf16Order recognises UTF-16 as YAML does: by its mark, or by the zero half of an ASCII first character.
func utf16Order(data []byte) (unicode.Endianness, bool) {
	if len(data) < 2 {
		return unicode.LittleEndian, false
	}
	switch first, second := data[0], data[1]; {
	case first == 0xFF && second == 0xFE, first != 0 && second == 0:
		return unicode.LittleEndian, true
	case first == 0xFE && second == 0xFF, first == 0 && second != 0:
		return unicode.BigEndian, true
	}
	return unicode.LittleEndian, false
}

func checkText(data []byte) error {
	number := 0
	for line := range bytes.Lines(data) {
		number++
		if !utf8.Valid(line) || bytes.IndexByte(line, 0) >= 0 {
			return fmt.Errorf("line %d is neither UTF-8 nor UTF-16 text: save the file as UTF-8", number)
		}
	}
	return nil
}
