package fencing

import (
	"encoding/json"
	"slices"
	"time"

	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/csi-zonekeeper/csi-zonekeeper/topology"
	"github.com/csi-zonekeeper/csi-zonekeeper/topology/disks"
	"github.com/csi-zonekeeper/csi-zonekeeper/topology/evacuation"
)

const (
	// CordonedAnnotation marks a node that was cordoned in place of its out-of-service taint, and says by whom.
	CordonedAnnotation = topology.KeyPrefix + "cordoned"
	// fencedByAnnotation holds a FenceRecord.
	fencedByAnnotation = topology.KeyPrefix + "fenced-by"
	// lastFenceAnnotation keeps the FenceRecord of a fence that has ended, for people to read.
	lastFenceAnnotation = topology.KeyPrefix + "last-fence"
	// ownerAnnotation holds "<driver>/<time>" on a node that the sidecar has tainted. Its taints have that timeAdded,
	// which tells them from any that someone has put in their place. The driver tells one installation from another.
	ownerAnnotation = topology.KeyPrefix + "fenced"
)

// FenceRecord says who fenced a node and why. It is stored on the Node, in the same write as the taint.
type FenceRecord struct {
	User   string      `json:"user"`
	Reason string      `json:"reason,omitempty"`
	Time   metav1.Time `json:"time"`
	// Installation is the first driver of the sidecar that added the taint, and empty for a person.
	Installation string `json:"installation,omitempty"`
	// BootID is the machine's when it was fenced, and Mounted names the drivers whose disks it had mounted.
	BootID  string   `json:"bootID,omitempty"`
	Mounted []string `json:"mounted,omitempty"`
}

// FenceRecordOf returns the record of a node's fence. One that outlived its taint says nothing about a later taint.
func FenceRecordOf(node *topology.Node) (FenceRecord, bool) {
	record := storedFenceRecord(node)
	return record, slices.ContainsFunc(node.Taints, record.describes)
}

// storedFenceRecord is zero if there is none, or if it cannot be read.
func storedFenceRecord(node *topology.Node) (record FenceRecord) {
	if err := json.Unmarshal([]byte(node.Annotations[fencedByAnnotation]), &record); err != nil {
		return FenceRecord{}
	}
	return record
}

func (r FenceRecord) describes(taint v1.Taint) bool {
	return IsOutOfService(taint) && !r.Time.IsZero() && r.Time.Equal(taint.TimeAdded)
}

// String completes "fenced ...".
func (r FenceRecord) String() string {
	text := "by " + r.User + " at " + r.Time.UTC().Format("2006-01-02 15:04 MST")
	if r.Reason != "" {
		text += " (" + r.Reason + ")"
	}
	return text
}

// IsOutOfService reports whether a taint is the out-of-service taint, with any effect.
func IsOutOfService(taint v1.Taint) bool { return taint.Key == v1.TaintNodeOutOfService }

// HasFence reports whether a node has the out-of-service taint with this effect.
func HasFence(node *topology.Node, effect v1.TaintEffect) bool {
	return slices.ContainsFunc(node.Taints, func(t v1.Taint) bool { return IsOutOfService(t) && t.Effect == effect })
}

func sameTaint(a, b v1.Taint) bool {
	return a.MatchTaint(&b) && a.Value == b.Value && a.TimeAdded.Equal(b.TimeAdded)
}

// Fence returns the write that taints a node at the record's time, or nil if the node has that taint. NoSchedule goes on
// first, since nothing deletes by name under it, and NoExecute after the evacuation. The first record of a fence stands,
// except that a person's replaces the sidecar's.
func Fence(node *topology.Node, effect v1.TaintEffect, record FenceRecord) *Write {
	if HasFence(node, effect) {
		return nil
	}
	record.Time, record.BootID = record.Time.Rfc3339Copy(), node.BootID
	mounted := sets.New[string]()
	for _, name := range node.VolumesInUse {
		mounted.Insert(disks.Named(name).Driver)
	}
	record.Mounted = sets.List(mounted.Delete(""))

	annotations := map[string]*string{}
	if first, found := FenceRecordOf(node); !found || first.Installation != "" && record.Installation == "" {
		annotations[fencedByAnnotation] = new(string(encode(record)))
	}
	if record.Installation != "" {
		annotations[ownerAnnotation] = new(record.Installation + "/" + record.Time.UTC().Format(time.RFC3339))
	}
	taint := evacuation.Taint(effect)
	taint.TimeAdded = &record.Time
	return new(nodePatch(PatchNode, node, fields{"taints": append(slices.Clone(node.Taints), taint)}, annotations, nil))
}

// Unfencer is someone who gives fenced nodes back.
type Unfencer struct {
	// Name is stored in the CordonedAnnotation.
	Name string
	// Removes says which taints are theirs to remove.
	Removes func(v1.Taint) bool
	// Uncordons says that a cordon with the CordonedAnnotation is theirs to lift. No other cordon ever is.
	Uncordons bool
	// MayCordon lets them swap the taint for a cordon, so that the driver's node plugin can return.
	MayCordon bool
}

// UnfenceStep is the next step in giving a node back.
type UnfenceStep struct {
	Left Leftovers
	// Write is nil while the node must wait for its leftovers to go.
	Write *Write
	// These say what the write does, besides removing annotations.
	Untaints, Cordons, Uncordons bool
}

// Step returns what to do about a node now. The node may be fresher than the snapshot.
func (u Unfencer) Step(snapshot *topology.Snapshot, node *topology.Node) UnfenceStep {
	step := UnfenceStep{Left: LeftoversOn(snapshot, node)}
	tainted := slices.ContainsFunc(node.Taints, u.Removes)
	cordoned := u.Uncordons && node.Cordoned && node.Annotations[CordonedAnnotation] != ""
	taints := slices.DeleteFunc(slices.Clone(node.Taints), u.Removes)
	spec, annotations := fields{"taints": taints}, map[string]*string{ownerAnnotation: nil}
	switch {
	case step.Left.Clean():
		step.Untaints, step.Uncordons = tainted, cordoned
	case tainted && u.MayCordon && node.Ready && step.Left.NeedNodePlugin():
		step.Untaints, step.Cordons = true, !node.Cordoned
	case tainted || cordoned:
		return step
	}
	switch {
	case step.Cordons:
		spec["unschedulable"], annotations[CordonedAnnotation] = true, &u.Name
	case step.Uncordons:
		spec["unschedulable"], annotations[CordonedAnnotation] = nil, nil
	case !node.Cordoned:
		annotations[CordonedAnnotation] = nil
	}
	// The record says what to wait for, so it stays for as long as a cordon waits.
	waits := !step.Left.Clean() && (node.Cordoned || step.Cordons)
	if !waits && !slices.ContainsFunc(taints, storedFenceRecord(node).describes) {
		annotations[fencedByAnnotation] = nil
		if record := node.Annotations[fencedByAnnotation]; record != "" {
			annotations[lastFenceAnnotation] = &record
		}
	}
	step.Write = new(nodePatch(PatchNode, node, spec, annotations, nil))
	return step
}

// taintedAsDown reports whether Kubernetes has yet to take its own taints off a node that is back. Ours wait for that:
// before 1.26 it writes the whole list from a copy, and can so put back one that we have just removed.
func taintedAsDown(node *topology.Node) bool {
	return slices.ContainsFunc(node.Taints, func(t v1.Taint) bool { return t.Key == v1.TaintNodeUnreachable || t.Key == v1.TaintNodeNotReady })
}
