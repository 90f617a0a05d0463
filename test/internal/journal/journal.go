// Package journal is how programs on real nodes tell a test what they did. It is a folder that every node can
// write to, also while it is cut off, with a file for each pod or disk.
package journal

import (
	"bytes"
	"encoding/json"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"time"
)

// Kind is what happened.
type Kind string

// The first is noted under a disk's handle, and the others under a database's name.
const (
	Mounted Kind = "mounted"
	Started Kind = "started"
	// Synced comes after fsync has returned, as a database's answer to its client would.
	Synced      Kind = "synced"
	WriteFailed Kind = "write failed"
)

// Entry is one line of a journal.
type Entry struct {
	Time time.Time
	Kind Kind
	Node string
	// Record is the line that a database wrote to its disk: the process's id, a space and a count.
	Record string `json:",omitempty"`
}

// Journal is the folder's path.
type Journal string

// Note adds an entry with the present time.
func (j Journal) Note(subject string, entry Entry) error {
	entry.Time = time.Now()
	file, err := os.OpenFile(filepath.Join(string(j), subject), os.O_CREATE|os.O_WRONLY|os.O_APPEND, 0o644)
	if err != nil {
		return err
	}
	return errors.Join(json.NewEncoder(file).Encode(entry), file.Close())
}

// Read returns a subject's entries of one kind, oldest first.
func (j Journal) Read(subject string, kind Kind) ([]Entry, error) {
	data, err := os.ReadFile(filepath.Join(string(j), subject))
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return nil, err
	}
	var entries []Entry
	for line := range bytes.Lines(data) {
		if !bytes.HasSuffix(line, []byte("\n")) || !bytes.Contains(line, []byte(kind)) {
			continue
		}
		var entry Entry
		if err := json.Unmarshal(line, &entry); err != nil {
			return nil, err
		}
		if entry.Kind == kind {
			entries = append(entries, entry)
		}
	}
	return entries, nil
}
