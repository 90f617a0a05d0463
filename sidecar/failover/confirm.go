package failover

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"sync"
	"time"

	v1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/fields"

	"github.com/csi-zonekeeper/csi-zonekeeper/topology"
	"github.com/csi-zonekeeper/csi-zonekeeper/topology/evacuation"
)

// leaseSilence is two missed renewals of a kubelet's Lease.
const leaseSilence = 20 * time.Second

// witness is what the API server says of a node right now. The cache's watches can each lag, and by different amounts.
type witness struct {
	// node is nil if there is none.
	node *v1.Node
	// renewed is zero if the node has no Lease.
	renewed time.Time
	pods    []*topology.Pod
}

// witness reads the node, its Lease and, if asked, its pods, all at once.
func (p *pass) witness(ctx context.Context, withPods bool) (witness, error) {
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	var (
		w                          witness
		nodeErr, leaseErr, podsErr error
		reads                      sync.WaitGroup
	)
	reads.Go(func() { w.node, nodeErr = p.readNode(ctx) })
	reads.Go(func() { w.renewed, leaseErr = p.readLease(ctx) })
	if withPods {
		reads.Go(func() { w.pods, podsErr = p.readPods(ctx) })
	}
	reads.Wait()
	if err := cmp.Or(nodeErr, leaseErr, podsErr); err != nil {
		p.block(p.plan.Node, apiError, "cannot confirm its state: %v", err)
		return w, fmt.Errorf("confirming the node's state: %w", err)
	}
	p.pulse.take(w.renewed, time.Now())
	return w, nil
}

func (p *pass) readNode(ctx context.Context) (*v1.Node, error) {
	node, err := p.Client.CoreV1().Nodes().Get(ctx, p.name, metav1.GetOptions{})
	if err != nil {
		return nil, ignoreNotFound(err)
	}
	return node, nil
}

func (p *pass) readLease(ctx context.Context) (time.Time, error) {
	lease, err := p.Client.CoordinationV1().Leases(v1.NamespaceNodeLease).Get(ctx, p.name, metav1.GetOptions{})
	if err != nil || lease.Spec.RenewTime == nil {
		return time.Time{}, ignoreNotFound(err)
	}
	return lease.Spec.RenewTime.Time, nil
}

// readPods asks the API server's cache, which has an index by node. Any other list may scan every pod in etcd, for a second
// or more. An old answer does no harm, since it can only rule detaches out.
func (p *pass) readPods(ctx context.Context) ([]*topology.Pod, error) {
	onNode := fields.OneTermEqualSelector("spec.nodeName", p.name)
	list, err := p.Client.CoreV1().Pods("").List(ctx, metav1.ListOptions{FieldSelector: onNode.String(), ResourceVersion: "0"})
	if err != nil {
		return nil, err
	}
	pods := make([]*topology.Pod, len(list.Items))
	for i := range list.Items {
		pods[i] = topology.NewPod(&list.Items[i])
	}
	return pods, nil
}

func ignoreNotFound(err error) error {
	if apierrors.IsNotFound(err) {
		return nil
	}
	return err
}

// agrees reports whether the API server has the node as the pass saw it. If not, the cache will soon bring another pass.
func (p *pass) agrees(w witness) bool {
	if w.node == nil {
		return p.sawAs(nil)
	}
	node, _ := topology.Trim(w.node).(*topology.Node)
	return p.sawAs(node)
}

// current reports whether the cache still has the node as the pass saw it.
func (p *pass) current() (same bool) {
	p.Cluster.View(func(s *topology.Snapshot) { same = p.sawAs(s.Node(p.name)) })
	return same
}

func (p *pass) sawAs(node *topology.Node) bool {
	if evacuation.StateOf(node) != p.state {
		return false
	}
	return node == nil || node.UID == p.uid && slices.EqualFunc(node.Taints, p.plan.Node.Taints, func(a, b v1.Taint) bool {
		return a.MatchTaint(&b) && a.Value == b.Value && a.TimeAdded.Equal(b.TimeAdded)
	})
}

// pulse follows the renewals of a node's Lease.
type pulse struct {
	renewed time.Time
	// since is when that renewal was first seen, by our clock.
	since time.Time
	// moved means that we have seen the kubelet renew.
	moved bool
}

func (p *pulse) take(renewed, now time.Time) {
	switch {
	case p.since.IsZero():
		*p = pulse{renewed: renewed, since: now}
	case !renewed.IsZero() && !renewed.Equal(p.renewed):
		*p = pulse{renewed: renewed, since: now, moved: true}
	}
}

// silentAt returns when the kubelet can be taken for dead, unless it renews first. Not Ready does not mean silent: a
// kubelet that reports itself so may have running pods, and one that comes back renews before it reports.
func (p *pulse) silentAt(node *v1.Node) time.Time {
	switch {
	case p.moved:
		return p.since.Add(leaseSilence)
	case unreachableAfter(node, p.renewed):
		return time.Time{}
	case p.renewed.Before(p.since):
		return p.renewed.Add(leaseSilence)
	}
	return p.since.Add(leaseSilence) // The node's clock is ahead.
}

// unreachableAfter reports whether Kubernetes has given up on the kubelet, with no sign that a renewal came later.
func unreachableAfter(node *v1.Node, renewed time.Time) bool {
	return node != nil && slices.ContainsFunc(node.Status.Conditions, func(c v1.NodeCondition) bool {
		since := c.LastTransitionTime // It is rounded down.
		return c.Type == v1.NodeReady && c.Status == v1.ConditionUnknown && (since.IsZero() || renewed.Before(since.Add(time.Second)))
	})
}
