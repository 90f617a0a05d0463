package failover

import (
	"context"
	"encoding/json"
	"fmt"
	"slices"
	"strings"
	"time"

	v1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/csi-zonekeeper/csi-zonekeeper/sidecar/observe"
	"github.com/csi-zonekeeper/csi-zonekeeper/topology"
	"github.com/csi-zonekeeper/csi-zonekeeper/topology/evacuation"
)

const (
	// fencedAnnotation holds "<driver>/<time>" on a node that we have tainted. Our taints have that timeAdded, which
	// tells them from any that someone has put in their place. The driver tells one installation from another.
	fencedAnnotation = topology.KeyPrefix + "fenced"
	shutdownTaint    = "node.cloudprovider.kubernetes.io/shutdown"

	// settle lets the controller manager see that our pods are gone before NoExecute has it evict them by name.
	settle = 2 * time.Second
	// evacuationPatience is how long a blocked evacuation may keep NoExecute from the node's other pods.
	evacuationPatience = 30 * time.Second
	// deletedCountsFor is how long an emptied, deleted node still counts against the limit, so that a mass deletion
	// is not simply worked off in batches.
	deletedCountsFor = 5 * time.Minute
)

// fence adds NoSchedule to a node that the cloud reports as shut down. Nothing deletes by name under that effect.
func (p *pass) fence(ctx context.Context) error {
	shutDown := slices.ContainsFunc(p.plan.Node.Taints, func(t v1.Taint) bool { return t.Key == shutdownTaint })
	live, due, err := p.fenceDue(ctx, p.Fencing.On.Taints() && shutDown)
	if !due {
		return err
	}
	added := metav1.NewTime(p.now.Truncate(time.Second))
	taint := evacuation.Taint(v1.TaintEffectNoSchedule)
	taint.TimeAdded = &added
	patched, err := p.patchNode(ctx, live.node, append(live.node.Spec.Taints, taint), new(p.Drivers[0]+"/"+added.UTC().Format(time.RFC3339)))
	if patched {
		p.say(p.plan.Node, observe.FenceAdded, "", "Adding the out-of-service taint: the cloud reports the machine as shut down, and its Lease has not been renewed for %s", p.Fencing.Delay)
	}
	return err
}

// presumeFenced takes a deleted Node for fenced, as there is nothing left to taint.
func (p *pass) presumeFenced(ctx context.Context) error {
	if p.presumed {
		return nil
	}
	_, due, err := p.fenceDue(ctx, strings.Contains(p.Fencing.On.String(), "node-deleted") && !p.wasVirtual)
	if due {
		p.presumed = true
		p.emit(p.plan.Node, observe.FenceAdded, "Treating the node as fenced: it is deleted, and its Lease has not been renewed for %s", p.Fencing.Delay)
	}
	return err
}

func (p *pass) stillCounts() bool {
	return p.presumed && p.now.Before(p.progress.active.Add(deletedCountsFor))
}

// fenceDue reports whether a signal has lasted, the kubelet has been silent meanwhile, and the limit leaves room.
func (p *pass) fenceDue(ctx context.Context, signal bool) (live witness, due bool, err error) {
	if pods, attachments := p.leaving(); !signal || pods+attachments == 0 {
		p.signalled = time.Time{}
		p.lock.Lock()
		defer p.lock.Unlock()
		p.admitted.Delete(p.name)
		return live, false, nil
	}
	if live, err = p.witness(ctx, false); err != nil || !p.agrees(live) {
		return live, false, err
	}
	if p.signalled.IsZero() {
		p.signalled = p.now
	}
	due = p.reached(p.signalled.Add(p.Fencing.Delay)) && p.reached(p.pulse.since.Add(p.Fencing.Delay)) &&
		p.reached(p.pulse.silentAt(live.node)) && p.admit()
	return live, due, nil
}

// admit counts every fenced node, whoever tainted it.
func (p *pass) admit() (admitted bool) {
	p.Cluster.View(func(s *topology.Snapshot) {
		p.lock.Lock()
		defer p.lock.Unlock()
		fenced, machines := p.admitted.Clone(), p.admitted.Clone().Insert(p.name)
		for _, node := range s.Nodes() {
			if evacuation.StateOf(node) == evacuation.Fenced {
				fenced.Insert(node.Name)
			}
			if !node.Virtual() {
				machines.Insert(node.Name)
			}
		}
		if admitted = fenced.Has(p.name) || len(fenced) < p.Fencing.Max.Of(len(machines)); admitted {
			p.admitted.Insert(p.name)
		} else {
			p.block(p.plan.Node, fenceLimit, "--max-fenced=%s allows no more than the %d of %d nodes that are fenced; if this machine is off, add the taint by hand",
				p.Fencing.Max, len(fenced), len(machines))
		}
	})
	return admitted
}

// completeFence adds NoExecute to our own taint once our pods have left, so that Kubernetes moves the others.
func (p *pass) completeFence(ctx context.Context) error {
	node := p.plan.Node
	ours := slices.IndexFunc(node.Taints, p.isOurs)
	if ours < 0 || slices.ContainsFunc(node.Taints, func(t v1.Taint) bool {
		return t.Key == v1.TaintNodeOutOfService && t.Effect == v1.TaintEffectNoExecute
	}) {
		return nil
	}
	undeleted := slices.ContainsFunc(p.plan.Pods, func(pod evacuation.PodPlan) bool { return pod.Verdict != evacuation.Stays && !pod.Pod.Forced })
	at := p.progress.active.Add(settle)
	if !p.progress.began.IsZero() {
		at = p.progress.began.Add(evacuationPatience)
	}
	if undeleted || !p.reached(at) {
		return nil
	}
	live, err := p.witness(ctx, false)
	if err != nil || !p.agrees(live) || !p.reached(p.pulse.silentAt(live.node)) {
		return err
	}
	taint := node.Taints[ours]
	taint.Effect = v1.TaintEffectNoExecute
	_, err = p.patchNode(ctx, live.node, append(live.node.Spec.Taints, taint), new(node.Annotations[fencedAnnotation]))
	return err
}

// unfence removes our taints, and our annotation, from a node that is Ready and clean.
func (p *pass) unfence(ctx context.Context) error {
	if _, ours := p.fencedAt(); !ours {
		return nil
	}
	tainted := slices.ContainsFunc(p.plan.Node.Taints, p.isOurs)
	live, err := p.witness(ctx, false)
	if err != nil || !p.agrees(live) {
		return err
	}
	if left := p.leftovers(live.node); tainted && len(left) > 0 {
		p.block(p.plan.Node, notClean, "it is Ready again, but keeps the taint until these are gone: %s", strings.Join(left[:min(len(left), 5)], ", "))
		p.lookAgain(p.now.Add(fencedPeriod))
		return nil
	}
	patched, err := p.patchNode(ctx, live.node, slices.DeleteFunc(live.node.Spec.Taints, p.isOurs), nil)
	if patched && tainted {
		p.say(p.plan.Node, observe.FenceRemoved, "", "Removing our out-of-service taint: the node is Ready and clean")
	}
	return err
}

func (p *pass) leftovers(node *v1.Node) (left []string) {
	p.Cluster.View(func(s *topology.Snapshot) { left = evacuation.Leftovers(s, p.name) })
	for _, used := range node.Status.VolumesInUse {
		if !slices.ContainsFunc(node.Status.VolumesAttached, func(a v1.AttachedVolume) bool { return a.Name == used }) {
			left = append(left, "the mount of "+string(used))
		}
	}
	return left
}

// fencedAt reads our annotation. With fencing switched off we have no right to change a node, and own nothing.
func (p *pass) fencedAt() (time.Time, bool) {
	driver, text, _ := strings.Cut(p.plan.Node.Annotations[fencedAnnotation], "/")
	at, err := time.Parse(time.RFC3339, text)
	return at, err == nil && p.Fencing.On.Taints() && slices.Contains(p.Drivers, driver)
}

func (p *pass) isOurs(taint v1.Taint) bool {
	at, ours := p.fencedAt()
	return ours && taint.Key == v1.TaintNodeOutOfService && taint.TimeAdded != nil && taint.TimeAdded.Time.Equal(at)
}

// patchNode sets a node's taints and our annotation, unless the node has changed since it was read.
func (p *pass) patchNode(ctx context.Context, node *v1.Node, taints []v1.Taint, annotation *string) (patched bool, err error) {
	if p.DryRun {
		return true, nil
	}
	patch, err := json.Marshal(map[string]any{
		"metadata": map[string]any{"resourceVersion": node.ResourceVersion, "annotations": map[string]*string{fencedAnnotation: annotation}},
		"spec":     map[string]any{"taints": taints},
	})
	if err != nil {
		return false, err
	}
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	switch _, err = p.Client.CoreV1().Nodes().Patch(ctx, p.name, types.MergePatchType, patch, metav1.PatchOptions{}); {
	case err == nil:
		return true, nil
	case apierrors.IsConflict(err), apierrors.IsNotFound(err):
		return false, nil // The change brings another pass.
	}
	p.block(p.plan.Node, apiError, "cannot change its taints: %v", err)
	return false, fmt.Errorf("changing the node's taints: %w", err)
}
