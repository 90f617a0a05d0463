package simdriver

import (
	"errors"
	"fmt"
	"time"
)

func (c *Cloud) harmed(format string, args ...any) {
	c.harm = append(c.harm, fmt.Errorf("%s: %s", time.Now().Format("15:04:05.000"), fmt.Sprintf(format, args...)))
}

// TakeHarm returns and forgets what can never be undone: double attaches, two writers, detaches from a live writer.
func (c *Cloud) TakeHarm() error {
	c.mu.Lock()
	defer c.mu.Unlock()
	harm := errors.Join(c.harm...)
	c.harm = nil
	return harm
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
