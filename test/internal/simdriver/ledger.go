package simdriver

import (
	"errors"
	"fmt"
	"time"
)

// HarmKind is what was done to a disk.
type HarmKind string

// The kinds of harm.
const (
	DoubleAttach       HarmKind = "attached to two machines"
	TwoWriters         HarmKind = "written from two machines"
	DetachedFromWriter HarmKind = "detached from a writer"
)

// Harm is something that can never be undone.
type Harm struct {
	Kind HarmKind
	// Disk is a handle, and Machine the one that had the disk first.
	Disk, Machine string

	text string
}

func (h Harm) Error() string { return h.text }

func (c *Cloud) harmed(kind HarmKind, disk *Disk, machine, what string) {
	text := fmt.Sprintf("%s: disk %s %s", time.Now().Format("15:04:05.000"), disk.Handle, what)
	c.harm = append(c.harm, Harm{Kind: kind, Disk: disk.Handle, Machine: machine, text: text})
}

// TakeHarms returns and forgets the harm done so far.
func (c *Cloud) TakeHarms() []Harm {
	c.mu.Lock()
	defer c.mu.Unlock()
	harm := c.harm
	c.harm = nil
	return harm
}

// TakeHarm is TakeHarms as one error, which is nil if there was none.
func (c *Cloud) TakeHarm() error {
	var all []error
	for _, harm := range c.TakeHarms() {
		all = append(all, harm)
	}
	return errors.Join(all...)
}

// ConflictingAttaches counts the attaches that were asked for while the disk was attached to another machine.
// They do no harm if the cloud refuses them.
func (c *Cloud) ConflictingAttaches() int {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.conflicts
}

// Reconcile compares the disks with what the cluster knows of. It reports each deleted disk that is among
// the PVs' handles, and each created disk that is not, bar one disk for each name that is still awaited.
func (c *Cloud) Reconcile(handles []string, awaited func(name string) bool) error {
	c.mu.Lock()
	defer c.mu.Unlock()
	var faults []error
	known := map[*Disk]bool{}
	for _, handle := range handles {
		if disk := c.find(handle); disk != nil {
			known[disk] = true
		} else if c.deleted[handle] {
			faults = append(faults, fmt.Errorf("disk %s was deleted, but a PV names it", handle))
		}
	}
	excused := map[string]bool{}
	for _, disk := range c.disks {
		switch {
		case known[disk] || disk.Name == "":
		case awaited(disk.Name) && !excused[disk.Name]:
			excused[disk.Name] = true
		default:
			faults = append(faults, fmt.Errorf("disk %s (%s in %v) is leaked: no PV names it", disk.Handle, disk.Name, disk.Zones))
		}
	}
	return errors.Join(faults...)
}
