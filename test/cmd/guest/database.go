package main

import (
	"crypto/rand"
	"errors"
	"fmt"
	"log"
	"os"
	"time"

	"github.com/csi-zonekeeper/csi-zonekeeper/test/internal/journal"
)

// writeRecords appends to the log on its disk for ever. It keeps trying when that fails, so it never gives up the disk by itself.
func writeRecords(name, node string, period time.Duration) error {
	process := node + "-" + rand.Text()[:6]
	err := notes.Note(name, journal.Entry{Kind: journal.Started, Node: node})
	for count := 1; err == nil; count++ {
		entry := journal.Entry{Kind: journal.Synced, Node: node, Record: fmt.Sprint(process, " ", count)}
		if err := appendAndSync("/data/log", entry.Record); err != nil {
			log.Print(err)
			entry.Kind = journal.WriteFailed
		}
		err = notes.Note(name, entry)
		time.Sleep(period)
	}
	return err
}

func appendAndSync(path, record string) error {
	file, err := os.OpenFile(path, os.O_CREATE|os.O_WRONLY|os.O_APPEND, 0o644)
	if err != nil {
		return err
	}
	_, err = fmt.Fprintln(file, record)
	return errors.Join(err, file.Sync(), file.Close())
}
