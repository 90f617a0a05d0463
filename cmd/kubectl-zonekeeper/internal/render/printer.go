// Package render writes diagnoses for people and for scripts. No control character from a cluster gets through it.
package render

import (
	"bytes"
	"encoding/json"
	"fmt"
	"io"
	"os"
	"strings"
	"unicode"
	"unicode/utf16"
	"unicode/utf8"

	"golang.org/x/term"
)

// Printer writes lines of text.
type Printer struct {
	out    io.Writer
	colour bool
	// width is the terminal's, or 80 columns.
	width int
	// untried is whether a fix has been written that was not tried.
	untried bool
}

// NewPrinter uses colour only on a terminal, and honours NO_COLOR.
func NewPrinter(out io.Writer) *Printer {
	file, ok := out.(*os.File)
	terminal := ok && term.IsTerminal(int(file.Fd()))
	p := &Printer{out: out, colour: terminal && os.Getenv("NO_COLOR") == "" && os.Getenv("TERM") != "dumb", width: 80}
	if terminal {
		if width, _, err := term.GetSize(int(file.Fd())); err == nil && width > 0 {
			p.width = max(width, 40)
		}
	}
	return p
}

// Line writes one line.
func (p *Printer) Line(format string, args ...any) {
	fmt.Fprintln(p.out, strings.TrimRight(Safe(fmt.Sprintf(format, args...)), " "))
}

// A colour is the parameter of an ANSI escape sequence.
type colour string

const (
	red    colour = "1;31"
	green  colour = "1;32"
	yellow colour = "1;33"
	cyan   colour = "1;36"
	bold   colour = "1"
	faint  colour = "2"
)

// tagged writes a line with one coloured word.
func (p *Printer) tagged(before string, c colour, word, after string) {
	p.write(line{{before, ""}, {word, c}, {after, ""}})
}

// paint makes text safe, and colours it.
func (p *Printer) paint(c colour, text string) string {
	if !p.colour || c == "" || strings.TrimSpace(text) == "" {
		return Safe(text)
	}
	return "\x1b[" + string(c) + "m" + Safe(text) + "\x1b[0m"
}

// unsafe is true of what moves a terminal's cursor, hides text or reorders it.
func unsafe(r rune) bool { return unicode.In(r, unicode.Cc, unicode.Cf, unicode.Zl, unicode.Zp) }

// Safe spells out control characters, line breaks included.
func Safe(text string) string {
	if utf8.ValidString(text) && !strings.ContainsFunc(text, unsafe) {
		return text
	}
	var safe strings.Builder
	for _, r := range text {
		if unsafe(r) {
			safe.WriteString(escape(r))
		} else {
			safe.WriteRune(r)
		}
	}
	return safe.String()
}

// escape writes a character as JSON does.
func escape(r rune) string {
	var escaped strings.Builder
	for _, unit := range utf16.AppendRune(nil, r) {
		fmt.Fprintf(&escaped, `\u%04x`, unit)
	}
	return escaped.String()
}

// JSON writes a value. It also escapes the control characters that JSON allows in a string.
func JSON(out io.Writer, value any) error {
	var encoded, safe bytes.Buffer
	encoder := json.NewEncoder(&encoded)
	encoder.SetEscapeHTML(false)
	encoder.SetIndent("", "  ")
	if err := encoder.Encode(value); err != nil {
		return err
	}
	for line := range strings.Lines(encoded.String()) {
		safe.WriteString(Safe(strings.TrimSuffix(line, "\n")) + "\n")
	}
	_, err := safe.WriteTo(out)
	return err
}
