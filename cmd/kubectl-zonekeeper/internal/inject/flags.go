package inject

import (
	"errors"
	"path"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"go.yaml.in/yaml/v3"

	"github.com/csi-zonekeeper/csi-zonekeeper/cmd/kubectl-zonekeeper/internal/manifest"
)

const (
	addressFlag = "csi-address"
	listenFlag  = "listen-address"
	healthFlag  = "health-endpoint"
	httpFlag    = "http-endpoint"
)

var (
	flagWord    = regexp.MustCompile(`^--?(\w[\w.-]*)(=|$)`)
	shellName   = regexp.MustCompile(`^(ba|a|da|z)?sh$`)
	shellOption = regexp.MustCompile(`^-[a-z]*c[a-z]*$`)
)

// flagName returns the name in -name, --name or --name=value, and "" for any other word.
func flagName(word string) string {
	if match := flagWord.FindStringSubmatch(word); match != nil {
		return match[1]
	}
	return ""
}

// flagUse is the place on a command line where a flag gets its value.
type flagUse struct {
	word       *yaml.Node // holds the value
	start, end int        // of the value in word
	separate   bool       // the name is the word before
	inScript   bool
	nameStart  int // in a script
}

func (u *flagUse) raw() string { return u.word.Value[u.start:u.end] }

func (u *flagUse) set(value string) {
	u.word.Value = u.word.Value[:u.start] + value + u.word.Value[u.end:]
	u.word.Tag = "!!str"
}

// script returns the word that a shell runs, if the container starts with one.
func (c *container) script() *yaml.Node {
	words := c.words()
	shell := slices.IndexFunc(words, func(w *yaml.Node) bool { return shellName.MatchString(path.Base(w.Value)) })
	for i := shell + 1; shell >= 0 && i < len(words)-1; i++ {
		if shellOption.MatchString(words[i].Value) {
			return words[i+1]
		}
	}
	return nil
}

// findFlag returns the last use of a flag that takes a value, which is the one that counts, or nil.
func (c *container) findFlag(name string) *flagUse {
	var use *flagUse
	words, script := c.words(), c.script()
	for i, word := range words {
		switch equals := strings.Index(word.Value, "="); {
		case word == script:
			use = findInScript(script, name)
		case flagName(word.Value) != name:
		case equals >= 0:
			use = &flagUse{word: word, start: equals + 1, end: len(word.Value)}
		case i+1 < len(words):
			use = &flagUse{word: words[i+1], end: len(words[i+1].Value), separate: true}
		}
	}
	return use
}

func findInScript(script *yaml.Node, name string) *flagUse {
	const value = `"[^"]*"|'[^']*'|(?:\$\([^()]*\)|[^\s"';&|()\\])+`
	pattern := regexp.MustCompile(`\s(["']?--?` + regexp.QuoteMeta(name) + `)(?:=|[ \t]+)(` + value + `)`)
	var use *flagUse
	for _, at := range pattern.FindAllStringSubmatchIndex(script.Value, -1) {
		line := script.Value[strings.LastIndex(script.Value[:at[2]], "\n")+1 : at[2]]
		if !strings.HasPrefix(strings.TrimSpace(line), "#") {
			use = &flagUse{word: script, start: at[4], end: at[5], inScript: true, nameStart: at[2]}
		}
	}
	return use
}

// flagValue returns what the process gets for a flag, and whether the manifest shows all of it.
func (c *container) flagValue(name, fallback string) (string, bool) {
	use := c.findFlag(name)
	if use == nil {
		return fallback, true
	}
	raw := use.raw()
	if use.inScript {
		raw = strings.Trim(raw, `"'`)
	}
	return substitute(raw, c.environment(), use.inScript)
}

// flagEnabled reads a boolean flag, which never takes the next word as its value.
func (c *container) flagEnabled(name string, fallback bool) bool {
	enabled := fallback
	for _, word := range c.words() {
		for field := range strings.FieldsSeq(word.Value) {
			if flagName(field) == name {
				_, text, _ := strings.Cut(field, "=")
				value, err := strconv.ParseBool(text)
				enabled = value || err != nil
			}
		}
	}
	return enabled
}

// setFlag gives a flag a value. A new one goes next to --csi-address, where it is sure to be parsed, or else last.
func (c *container) setFlag(name, value string) error {
	if use := c.findFlag(name); use != nil {
		use.set(value)
		return nil
	}
	text := "--" + name + "=" + value
	switch anchor := c.findFlag(addressFlag); {
	case anchor != nil && anchor.inScript:
		anchor.word.Value = anchor.word.Value[:anchor.nameStart] + text + " " + anchor.word.Value[anchor.nameStart:]
	case anchor != nil:
		list, i := c.locate(anchor.word)
		list.Content = slices.Insert(list.Content, i+1, wordLike(anchor.word, text))
	case c.script() != nil:
		return errors.New("its script passes no --csi-address: add the flag to the script")
	default:
		c.appendArg(text)
	}
	return nil
}

func (c *container) appendArg(text string) {
	args := manifest.Get(c.node, "args")
	switch {
	case args == nil || args.Kind != yaml.SequenceNode:
		manifest.Set(c.node, "args", manifest.NewSequence(manifest.NewString(text)))
	case len(args.Content) == 0:
		args.Content = append(args.Content, manifest.NewString(text))
	default:
		args.Content = append(args.Content, wordLike(args.Content[0], text))
	}
}

func (c *container) removeFlag(use *flagUse) {
	if use.inScript {
		use.word.Value = use.word.Value[:use.nameStart] + strings.TrimPrefix(use.word.Value[use.end:], " ")
		return
	}
	words := c.words()
	last := slices.Index(words, use.word)
	first := last
	if use.separate {
		first--
	}
	for _, word := range words[first : last+1] {
		list, i := c.locate(word)
		list.Content = slices.Delete(list.Content, i, i+1)
	}
}

// locate returns the list that holds a word, and the word's index.
func (c *container) locate(word *yaml.Node) (*yaml.Node, int) {
	if i := slices.Index(manifest.Items(c.node, "command"), word); i >= 0 {
		return manifest.Get(c.node, "command"), i
	}
	return manifest.Get(c.node, "args"), slices.Index(manifest.Items(c.node, "args"), word)
}

// wordLike returns a word that is quoted as its neighbour is.
func wordLike(neighbour *yaml.Node, text string) *yaml.Node {
	word := manifest.NewString(text)
	word.Style = neighbour.Style & (yaml.SingleQuotedStyle | yaml.DoubleQuotedStyle)
	return word
}
