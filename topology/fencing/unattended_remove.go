package fencing

import (
	"maps"
	"slices"
	"time"

	v1 "k8s.io/api/core/v1"

	"github.com/csi-zonekeeper/csi-zonekeeper/topology"
	"github.com/csi-zonekeeper/csi-zonekeeper/topology/evacuation"
)

// removePodsAndDisks deletes the recorded pods first, so that nothing attaches their disks again, and then their
// attachments. A pod that detachesFirst goes last. Once the node is no longer silent nothing new is begun, but a pod that
// has lost a disk must still go: it returns whether there is one.
func (s *step) removePodsAndDisks(record Record, silent bool) (stranded bool) {
	attached := attachedTo(s.Snapshot, s.Name)
	lost := func(disk v1.UniqueVolumeName) bool {
		a, first := attached[disk], record.Ahead[disk]
		return a == nil || first != "" && a.UID != first
	}
	losing := func(disk v1.UniqueVolumeName) bool { return lost(disk) || attached[disk].Deleting() }

	var staying, ahead []*topology.Pod
	for _, o := range OptIns(s.Snapshot, s.Drivers, s.Live.Node, s.Live.Pods, s.Heartbeats.silent(s.Now)...) {
		names := uniqueNames(o.Disks)
		begun := detachesFirst(o.Pod) && deletionRefusal(o.Pod) == "" && slices.ContainsFunc(names, losing)
		switch {
		case o.Waiting || !record.covers(o.Disks):
		case o.Pod.Forced:
			s.write(podFailure(o.Pod)...)
		case begun && !slices.ContainsFunc(names, func(disk v1.UniqueVolumeName) bool { return !lost(disk) }):
			s.deletePod(o.Pod)
			stranded = true
		case begun:
			ahead, stranded = append(ahead, o.Pod), true
		case !silent || o.Audit:
		case !o.moves():
			s.block(o.Pod, notEligible, "it is not moved for now, because %s", o.Refusal)
		case !detachesFirst(o.Pod):
			s.deletePod(o.Pod)
		case s.deletable(o.Pod):
			ahead = append(ahead, o.Pod)
		default:
			s.write(s.podDeletion(TryDeletePod, o.Pod))
		}
	}
	for _, pod := range slices.Concat(s.Snapshot.PodsOn(s.Name), s.Live.Pods) {
		if !slices.ContainsFunc(ahead, func(other *topology.Pod) bool { return other.UID == pod.UID }) {
			staying = append(staying, pod)
		}
	}
	used, usedAhead := usedBy(s.Snapshot, staying), usedBy(s.Snapshot, ahead)
	for _, disk := range slices.Sorted(maps.Keys(attached)) {
		due := usedAhead.Has(disk) && !lost(disk) || silent && slices.Contains(record.Disks, disk) && !usedAhead.Has(disk)
		switch attachment := attached[disk]; {
		case !due || used.Has(disk) || attachment.Deleting():
		case s.unlisted(attachment, s.Live.Node): // Kubernetes deletes it itself, once it has stopped waiting for it.
			s.wakeAt(attachment.Created.Add(attachTimeout))
		default:
			s.write(Write{Action: DeleteAttachment, Object: attachment})
		}
	}
	return stranded
}

// minPodAge paces the deletion of replacements that a scheduler with a stale cache keeps putting on the node.
const minPodAge = 10 * time.Second

func (s *step) deletePod(pod *topology.Pod) {
	deleteAt := slices.MaxFunc([]time.Time{s.deleteAt(pod), pod.Created.Add(minPodAge)}, time.Time.Compare)
	s.wakeAt(deleteAt)
	if s.passed(deleteAt) {
		s.write(s.podDeletion(DeletePod, pod))
	}
}

// releaseDisks takes each disk out of volumesInUse once its attachment is gone, and never before. Until then Kubernetes
// waits for an unmount, and keeps the replacement waiting too.
func (s *step) releaseDisks(record Record) {
	node, attached, used := s.Live.Node, attachedTo(s.Snapshot, s.Name), usedBy(s.Snapshot, s.Live.Pods)
	leaving := record.Leaving(s.Snapshot, node)
	for _, disk := range leaving {
		if attachment := attached[disk]; attachment != nil && attachment.Deleting() && s.state != evacuation.Fenced {
			s.write(s.followDetach(attachment)...)
			if attachment.DetachError != nil {
				s.block(s.subjectOf(attachment), evacuation.DetachFailing, "volume %s fails to detach: %s",
					attachment.Volume, attachment.DetachError.Message)
			}
		}
	}
	inUse := slices.DeleteFunc(slices.Clone(node.VolumesInUse), func(disk v1.UniqueVolumeName) bool {
		return slices.Contains(leaving, disk) && attached[disk] == nil && !used.Has(disk)
	})
	if len(inUse) < len(node.VolumesInUse) {
		record.Heartbeat = node.LastHeartbeat
		s.write(nodePatch(PatchNodeStatus, node, fields{"volumesInUse": inUse}, record.annotation(), nil))
	}

	switch began := &s.unattended.began; {
	case len(leaving) > 0 && began.IsZero():
		*began = s.Now
	case len(leaving) == 0 && !began.IsZero():
		s.complete(*began, "")
		*began = time.Time{}
	}
}
