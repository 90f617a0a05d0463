package fencing

import (
	"encoding/json"
	"fmt"
	"hash/crc32"
	"maps"
	"slices"
	"strings"
	"time"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/csi-zonekeeper/csi-zonekeeper/topology"
	"github.com/csi-zonekeeper/csi-zonekeeper/topology/disks"
)

// UnresponsiveKey is the key of the taint that an unattended failover adds, and of the annotation that holds its Record.
// The Record of a second installation has a suffix.
const UnresponsiveKey = topology.KeyPrefix + "unresponsive"

// UnresponsiveTaint keeps pods off a node, and unlike the out-of-service taint makes Kubernetes do nothing else.
func UnresponsiveTaint() v1.Taint {
	return v1.Taint{Key: UnresponsiveKey, Effect: v1.TaintEffectNoSchedule}
}

func isUnresponsiveTaint(taint v1.Taint) bool { return taint.Key == UnresponsiveKey }

// Record is all that a new leader needs to finish an unattended failover. It is stored on the Node, so its fields can
// never change their meaning.
type Record struct {
	// Driver tells one installation from another.
	Driver string                `json:"driver"`
	Disks  []v1.UniqueVolumeName `json:"disks"`
	BootID string                `json:"bootID"`
	// Renewed is the Lease's last renewal before the failover. Any other shows that the node has returned.
	Renewed time.Time `json:"renewed"`
	// Heartbeat is the node's when we last changed it. Any other shows that volumesInUse is the kubelet's own again.
	Heartbeat time.Time `json:"heartbeat"`
	// Ahead has the VolumeAttachment of each disk that is detached ahead of its pod. Any other shows that the pod has lost it.
	Ahead map[v1.UniqueVolumeName]types.UID `json:"ahead,omitempty"`

	// key is the annotation's.
	key string
}

// RecordOf returns the record of an unattended failover from a node, which may be nil. Those of several installations
// are read as one. Removing the taint by hand ends them.
func RecordOf(node *topology.Node) (record Record, found bool) {
	for _, r := range recordsOf(node) {
		if !found {
			record, found = r, true
			continue
		}
		record.Disks = append(record.Disks, r.Disks...)
	}
	return record, found
}

func recordsOf(node *topology.Node) (records []Record) {
	if node == nil || !slices.ContainsFunc(node.Taints, isUnresponsiveTaint) {
		return nil
	}
	for _, key := range recordKeys(node) {
		record := Record{key: key}
		if json.Unmarshal([]byte(node.Annotations[key]), &record) == nil {
			records = append(records, record)
		}
	}
	return records
}

func recordKeys(node *topology.Node) []string {
	keys := slices.Sorted(maps.Keys(node.Annotations))
	return slices.DeleteFunc(keys, func(key string) bool { return !strings.HasPrefix(key, UnresponsiveKey) })
}

// ownRecord returns the record of the installation that serves these drivers. If there is none, it returns an empty one
// that can be stored beside those of others.
func ownRecord(node *topology.Node, drivers []string) (record Record, found bool) {
	record = Record{key: UnresponsiveKey, Driver: drivers[0]}
	for _, r := range recordsOf(node) {
		if slices.Contains(drivers, r.Driver) {
			return r, true
		}
		if r.key == UnresponsiveKey { // A driver's name would not fit into a key.
			record.key = fmt.Sprintf("%s-%08x", UnresponsiveKey, crc32.ChecksumIEEE([]byte(drivers[0])))
		}
	}
	return record, false
}

// covers reports whether all of the disks are recorded.
func (r Record) covers(list []topology.Disk) bool {
	return !slices.ContainsFunc(uniqueNames(list), func(disk v1.UniqueVolumeName) bool { return !slices.Contains(r.Disks, disk) })
}

func (r Record) annotation() map[string]*string {
	return map[string]*string{r.key: new(string(encode(r)))}
}

// Leaving returns the recorded disks that the node still holds: by a VolumeAttachment, or in Kubernetes' belief.
func (r Record) Leaving(snapshot *topology.Snapshot, node *topology.Node) []v1.UniqueVolumeName {
	attached := attachedTo(snapshot, node.Name)
	return slices.DeleteFunc(slices.Clone(r.Disks), func(disk v1.UniqueVolumeName) bool {
		return attached[disk] == nil && !slices.Contains(node.VolumesAttached, disk)
	})
}

// Leftovers returns what keeps the taint on a node that has returned. A disk whose pod was never deleted is none.
func (r Record) Leftovers(snapshot *topology.Snapshot, node *topology.Node) (left Leftovers) {
	attached, used := attachedTo(snapshot, node.Name), usedBy(snapshot, snapshot.PodsOn(node.Name))
	rebooted := node.BootID != "" && node.BootID != r.BootID
	// A kubelet that has restarted does not report the mounts that it finds, but ends them as soon as the node plugin runs.
	reliable := func(disk v1.UniqueVolumeName) bool {
		return !node.LastHeartbeat.Equal(r.Heartbeat) && snapshot.DriverOn(node.Name, disks.Named(disk).Driver) != nil
	}
	for _, disk := range r.Disks {
		switch attachment := attached[disk]; {
		case attachment != nil && !attachment.Deleting() && used.Has(disk):
		case attachment != nil:
			left.Attachments = append(left.Attachments, attachment)
		case !rebooted && (!reliable(disk) || slices.Contains(node.VolumesInUse, disk)):
			left.Mounts = append(left.Mounts, disk)
		case slices.Contains(node.VolumesAttached, disk):
			left.Unnoticed = append(left.Unnoticed, disk)
		}
	}
	return left
}

func attachedTo(snapshot *topology.Snapshot, node string) map[v1.UniqueVolumeName]*topology.Attachment {
	attached := map[v1.UniqueVolumeName]*topology.Attachment{}
	for _, attachment := range snapshot.AttachmentsOn(node) {
		attached[disks.UniqueName(snapshot.DiskOf(attachment))] = attachment
	}
	return attached
}

func usedBy(snapshot *topology.Snapshot, pods []*topology.Pod) sets.Set[v1.UniqueVolumeName] {
	used := sets.New[v1.UniqueVolumeName]()
	for _, pod := range pods {
		for _, disk := range disks.Of(snapshot, pod) {
			if !pod.Finished {
				used.Insert(disks.UniqueName(disk))
			}
		}
	}
	return used
}
