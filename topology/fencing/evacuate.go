package fencing

import (
	"slices"
	"time"

	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/csi-zonekeeper/csi-zonekeeper/internal/english"
	"github.com/csi-zonekeeper/csi-zonekeeper/topology"
	"github.com/csi-zonekeeper/csi-zonekeeper/topology/evacuation"
)

// longBacklog is how long eviction must take before it pays to detach a disk ahead of its pod. Kubernetes notices a
// detach only once the pod has gone or, if the taint is taken back before that, up to a minute later.
const longBacklog = time.Second

// progress is how far a node's evacuation has come.
type progress struct {
	// presentAtFence are the pods and attachments that the node had when it was first seen fenced.
	presentAtFence sets.Set[types.UID]
	// began is when there was first something to move, and zero while there is nothing. active is when there last was.
	began, active time.Time
	started       bool
	// These say when each attachment was first seen at all, failed with no pod, and deleted, and when its detach was last tried.
	seen, abandoned, detaching, lastDetach times
	// claims are those of the pods that have left, until a replacement has a node.
	claims sets.Set[types.NamespacedName]
	// stranded holds the last verdict on each replacement that has no node.
	stranded map[types.UID]verdict
}

type times map[types.UID]time.Time

// keepFirst stores a time unless the UID has one, and returns the one that it has then.
func (t *times) keepFirst(uid types.UID, at time.Time) time.Time {
	if *t == nil {
		*t = times{}
	}
	if _, known := (*t)[uid]; !known {
		(*t)[uid] = at
	}
	return (*t)[uid]
}

// decide is evacuation.Decide, but a pod that was put on the node in spite of its taint stays, with its disks.
// Its replacement would come the same way, and we would delete pods as fast as they are made.
func (s *step) decide(pods []*topology.Pod) evacuation.Plan {
	plan := evacuation.Decide(s.Snapshot, s.Drivers, s.node, pods)
	newcomer := func(pod *topology.Pod) bool {
		return s.progress.presentAtFence != nil && !s.progress.presentAtFence.Has(pod.UID)
	}
	for i := range plan.Pods {
		if pod := &plan.Pods[i]; pod.Verdict != evacuation.Stays && newcomer(pod.Pod) {
			pod.Verdict = evacuation.Stays
			pod.Reasons = []evacuation.Reason{{
				Cause: evacuation.NodeName, Message: "it was put on the node after the taint, and so would its replacement be",
			}}
		}
	}
	for i := range plan.Attachments {
		attachment := &plan.Attachments[i]
		attachment.Goes = attachment.Goes && !slices.ContainsFunc(attachment.Users, newcomer)
	}
	return plan
}

// evacuate empties a fenced node.
func (s *step) evacuate() {
	s.wakeAfter(busyPeriod)
	p := &s.progress
	if p.presentAtFence == nil {
		p.presentAtFence, p.claims = sets.New[types.UID](), sets.New[types.NamespacedName]()
		for _, pod := range s.Snapshot.PodsOn(s.Name) {
			p.presentAtFence.Insert(pod.UID)
		}
		for _, attachment := range s.Snapshot.AttachmentsOn(s.Name) {
			p.presentAtFence.Insert(attachment.UID)
		}
	}
	pods, attachments := s.leaving()
	if pods+attachments == 0 {
		if p.started {
			s.complete(p.began, s.staying())
		}
		p.began, p.started = time.Time{}, false
		return
	}
	p.active = s.Now
	if p.began.IsZero() {
		p.began = s.Now
	}
	s.probeAhead()
	s.markAttachments()

	// Attachments go first: the cloud is the slowest part.
	writes := s.selectDue(slices.Concat(s.tombstoneWrites(), s.attachmentWrites(), s.podWrites()))
	if len(writes) == 0 && p.started {
		return
	}
	detaches := slices.ContainsFunc(writes, func(w Write) bool { return w.Action == DeleteAttachment })
	if detaches {
		s.requestLive(ReadPods)
	}
	s.awaitPowerOff()
	if !s.takenForOff() {
		return
	}
	if !p.started {
		p.started = true
		s.emit(newEvent(s.node, FailoverStarted, "Moving %s and %s off the node%s",
			english.Count(pods, "pod"), english.Count(attachments, "disk"), s.staying()))
	}
	if detaches {
		writes = s.withoutLiveUsers(writes)
	}
	s.out.Writes = append(s.out.Writes, writes...)
}

// detachesEarly reports whether disks go ahead of their pods. Only the guard keeps Kubernetes from attaching them again.
func (s *step) detachesEarly() bool {
	return !s.Standalone && s.evictions.Backlog(s.Name) > longBacklog
}

// keepsItsDisks reports whether a pod that leaves is not yet far enough for its disks to go.
func (s *step) keepsItsDisks(pod *topology.Pod) bool {
	return !s.deletable(pod) || s.hasPendingAttach(pod) || !pod.Forced && !pod.Finished && !s.detachesEarly() && !s.passed(s.deleteAt(pod))
}

func (s *step) attachmentWrites() (writes []Write) {
	for _, planned := range s.plan.Attachments {
		switch attachment := planned.Attachment; {
		case !planned.Goes:
		case attachment.Deleting():
			writes = append(writes, s.followDetach(attachment)...)
		case s.attachIsPending(attachment):
			s.block(s.subjectOf(attachment), attachPending,
				"Kubernetes is still attaching the disk (VolumeAttachment %s), which is waited for until %s at the latest",
				attachment.Name, attachment.Created.Add(attachTimeout).UTC().Format(time.RFC3339))
		case s.attachAbandoned(planned), s.attachFinished(attachment) && !slices.ContainsFunc(planned.Users, s.keepsItsDisks):
			writes = append(writes, Write{Action: DeleteAttachment, Object: attachment})
		}
	}
	return writes
}

// leaving counts what has yet to go.
func (s *step) leaving() (pods, attachments int) {
	return count(s.plan.Pods, func(pod evacuation.PodPlan) bool { return pod.Verdict != evacuation.Stays }),
		count(s.plan.Attachments, func(a evacuation.AttachmentPlan) bool { return a.Goes })
}

func count[T any](items []T, matches func(T) bool) (n int) {
	for _, item := range items {
		if matches(item) {
			n++
		}
	}
	return n
}
