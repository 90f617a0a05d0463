package failover

import (
	"fmt"
	"slices"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/csi-zonekeeper/csi-zonekeeper/sidecar/observe"
	"github.com/csi-zonekeeper/csi-zonekeeper/topology"
	"github.com/csi-zonekeeper/csi-zonekeeper/topology/evacuation"
)

// The causes that a plan cannot know of.
const (
	nodeAlive  evacuation.Cause = "node-alive"
	apiError   evacuation.Cause = "api-error"
	fenceLimit evacuation.Cause = "fence-limit"
	notClean   evacuation.Cause = "not-clean"
)

// repeatAfter keeps an Event about something lasting from expiring.
const repeatAfter = 10 * time.Minute

// block is one thing that is stuck.
type block struct {
	about topology.Object
	evacuation.Reason
}

// remark is what an Event is about. It leaves out the message, in which a cloud's errors vary.
type remark struct {
	subject string
	reason  observe.Reason
	cause   evacuation.Cause
}

func (p *pass) block(about topology.Object, cause evacuation.Cause, format string, args ...any) {
	p.blocks = append(p.blocks, block{about, evacuation.Reason{Cause: cause, Message: fmt.Sprintf(format, args...)}})
}

func (p *pass) report() {
	held := 0
	switch {
	case p.state == evacuation.Fenced || p.presumed:
		p.Cluster.View(func(s *topology.Snapshot) {
			p.findStuck(s)
			p.findStranded(s)
		})
	case p.state == evacuation.Unfenced, p.state == evacuation.Missing && !p.wasVirtual:
		held = count(p.plan.Attachments, func(a evacuation.AttachmentPlan) bool { return !a.Attachment.Deleting() })
		p.askForFence(held)
	case evacuation.Tainted(p.plan.Node) && p.holdsAnything() && !slices.ContainsFunc(p.plan.Node.Taints, p.isOurs):
		p.say(p.plan.Node, observe.FailoverBlocked, "", "Nothing is moved: the node %s", p.state.Describe())
	}
	show(p.Metrics.UnfencedAttachments, float64(held), p.name)
	if p.state == evacuation.TaintedReady {
		show(p.Metrics.TaintedReadyNode, 1, p.name)
	} else {
		show(p.Metrics.TaintedReadyNode, 0, p.name)
	}
	p.reportBlocks()
}

func (p *pass) askForFence(disks int) {
	switch {
	case disks == 0:
	case p.state == evacuation.Missing:
		p.say(p.plan.Node, observe.FenceNeeded, "", "The node is deleted but holds %s, which Kubernetes frees after 6 minutes or more. --fence-on=%s frees them sooner",
			plural(disks, "disk"), "node-deleted")
	default:
		taint := evacuation.Taint(v1.TaintEffectNoExecute)
		p.say(p.plan.Node, observe.FenceNeeded, "", "The node is not Ready and holds %s. If the machine is off and stays off, move them with: kubectl taint node %s %s",
			plural(disks, "disk"), p.name, taint.ToString())
	}
}

// findStuck leaves out what a class has asked for.
func (p *pass) findStuck(s *topology.Snapshot) {
	for _, pod := range p.plan.Pods {
		for _, reason := range pod.Reasons {
			if !slices.Contains([]evacuation.Cause{evacuation.FailoverOff, evacuation.NoOwner, evacuation.DetachFailing}, reason.Cause) {
				p.blocks = append(p.blocks, block{pod.Pod, reason})
			}
		}
	}
	for _, planned := range p.plan.Attachments {
		// The old pod is soon gone, so a detach is reported on its claim.
		var about topology.Object = planned.Attachment
		volume := s.Volume(planned.Attachment.Volume)
		if volume != nil && s.Claim(volume.Claim) != nil {
			about = s.Claim(volume.Claim)
		}
		for _, reason := range planned.Reasons {
			if reason.Cause == evacuation.DetachFailing || reason.Cause == evacuation.UnknownVolume && volume == nil {
				p.blocks = append(p.blocks, block{about, reason})
			}
		}
	}
}

// findStranded looks for replacements that no node can run. A dry run makes none, so the old pods stand in.
func (p *pass) findStranded(s *topology.Snapshot) {
	waiting := sets.New[*topology.Pod]()
	for key := range p.progress.claims {
		claim := s.Claim(key)
		if claim == nil {
			p.progress.claims.Delete(key)
			continue
		}
		users, waited := s.PodsUsing(claim), false
		for _, pod := range users {
			if !pod.Finished && (pod.Node == "" && p.now.Sub(pod.Created) >= fencedPeriod || p.DryRun && pod.Node == p.name) {
				waiting.Insert(pod)
				waited = true
			}
		}
		settled := func(pod *topology.Pod) bool { return pod.Node != "" && pod.Node != p.name }
		if !waited && p.now.Sub(p.progress.active) > watchedPeriod && slices.ContainsFunc(users, settled) {
			p.progress.claims.Delete(key)
		}
	}
	for pod := range waiting {
		if reason, stranded := evacuation.Stranded(s, pod, p.name); stranded {
			p.blocks = append(p.blocks, block{pod, reason})
		}
	}
}

// reportBlocks tells each object what holds it, and the node one case of each cause.
func (p *pass) reportBlocks() {
	byCause := map[evacuation.Cause][]block{}
	for _, b := range p.blocks {
		byCause[b.Cause] = append(byCause[b.Cause], b)
	}
	for cause := range p.shown {
		if len(byCause[cause]) == 0 {
			show(p.Metrics.FailoverBlocked, 0, p.name, string(cause))
		}
	}
	p.shown = sets.KeySet(byCause)
	for cause, blocks := range byCause {
		show(p.Metrics.FailoverBlocked, float64(len(blocks)), p.name, string(cause))
		first, others := blocks[0], ""
		if len(blocks) > 1 {
			others = fmt.Sprintf(" (and %d more like it)", len(blocks)-1)
		}
		subject, _ := identify(first.about)
		p.say(p.plan.Node, observe.FailoverBlocked, cause, "%s: %s%s", subject, first.Message, others)
		for _, b := range blocks {
			if b.about != p.plan.Node {
				p.say(b.about, observe.FailoverBlocked, cause, "Failover from node %s is held up: %s", p.name, b.Message)
			}
		}
	}
}

func identify(object topology.Object) (name string, uid types.UID) {
	switch o := object.(type) {
	case *topology.Pod:
		return "Pod " + o.Key().String(), o.UID
	case *topology.Claim:
		return "Claim " + o.Key().String(), o.UID
	case *topology.Attachment:
		return "VolumeAttachment " + o.Name, o.UID
	}
	return "The node is left as it is", ""
}

// say is emit for something that lasts.
func (p *pass) say(about topology.Object, reason observe.Reason, cause evacuation.Cause, format string, args ...any) {
	name, uid := identify(about)
	key := remark{name + string(uid), reason, cause}
	if last, said := p.said[key]; !said || p.now.Sub(last) >= repeatAfter {
		p.said[key] = p.now
		p.emit(about, reason, format, args...)
	}
}

func (p *pass) emit(about topology.Object, reason observe.Reason, format string, args ...any) {
	if p.DryRun {
		format += " (dry run: csi-zonekeeper changes nothing)"
	}
	p.Events.Emit(about, reason, format, args...)
}

// staying ends a sentence about what leaves.
func (p *pass) staying() string {
	pods, attachments := p.leaving()
	if pods, attachments = len(p.plan.Pods)-pods, len(p.plan.Attachments)-attachments; pods+attachments > 0 {
		return fmt.Sprintf("; %s and %s stay", plural(pods, "pod"), plural(attachments, "disk"))
	}
	return ""
}

func plural(n int, noun string) string {
	if n == 1 {
		return "1 " + noun
	}
	return fmt.Sprintf("%d %ss", n, noun)
}

// showOldestDetach covers every node: a detach from a healthy one can hang too.
func (c *controller) showOldestDetach(s *topology.Snapshot, node string) {
	var oldest int64
	for _, attachment := range s.AttachmentsOn(node) {
		if asked := attachment.Deleted.Unix(); attachment.Deleting() && slices.Contains(c.Drivers, attachment.Driver) && (oldest == 0 || asked < oldest) {
			oldest = asked
		}
	}
	show(c.Metrics.DetachingSince, float64(oldest), node)
}

// show drops a series that would be zero, so that only nodes in trouble have any.
func show(gauges *prometheus.GaugeVec, value float64, labels ...string) {
	if value == 0 {
		gauges.DeleteLabelValues(labels...)
	} else {
		gauges.WithLabelValues(labels...).Set(value)
	}
}

func (c *controller) clearGauges() {
	m := c.Metrics
	for _, gauges := range []*prometheus.GaugeVec{m.FailoverBlocked, m.UnfencedAttachments, m.DetachingSince, m.TaintedReadyNode} {
		gauges.Reset()
	}
}
