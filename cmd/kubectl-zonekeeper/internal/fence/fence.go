// Package fence adds and removes the out-of-service taint, and follows the pods that it moves.
//
// It writes to the Node alone. Detaching disks and deleting pods is left to the sidecar, or to Kubernetes.
package fence

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"time"

	coordinationv1 "k8s.io/api/coordination/v1"
	v1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/util/retry"

	"github.com/csi-zonekeeper/csi-zonekeeper/topology"
	"github.com/csi-zonekeeper/csi-zonekeeper/topology/evacuation"
)

// Fence acts on one node.
type Fence struct {
	client kubernetes.Interface
	say    func(format string, args ...any)
	// node is as it was first read, and renewed as its Lease was then.
	node    *v1.Node
	renewed time.Time
}

// New reads a node. Progress is reported through say, a line at a time.
func New(ctx context.Context, client kubernetes.Interface, name string, say func(string, ...any)) (*Fence, error) {
	node, err := client.CoreV1().Nodes().Get(ctx, name, metav1.GetOptions{})
	if err != nil {
		return nil, err
	}
	return &Fence{client: client, say: say, node: node}, nil
}

func trim(node *v1.Node) *topology.Node { return topology.NewSnapshot(node).Node(node.Name) }

func refusal(node *v1.Node) error {
	switch state := evacuation.StateOf(trim(node)); state {
	case evacuation.Unfenced, evacuation.Fenced:
		return nil
	case evacuation.Virtual:
		return fmt.Errorf("refusing to fence %s: it %s", node.Name, state.Describe())
	default:
		return fmt.Errorf("refusing to fence %s: it is Ready, so it may be writing to its disks. "+
			"Drain it instead or, if it has just been powered off, try again in a minute", node.Name)
	}
}

// Vet refuses a node that is Ready or virtual, or whose kubelet shows that it runs.
func (f *Fence) Vet(ctx context.Context) error {
	if err := refusal(f.node); err != nil {
		return err
	}
	lease, err := f.lease(ctx)
	if err != nil || lease == nil {
		return err
	}
	f.renewed = lease.RenewTime.Time
	if unreachable(f.node) {
		return nil // Kubernetes has watched the Lease stand still.
	}
	// The kubelet itself said that it is not Ready. Clocks differ, so watch for one renewal, which takes a quarter of
	// the Lease's duration.
	wait := 15 * time.Second
	if seconds := lease.LeaseDurationSeconds; seconds != nil {
		wait = time.Duration(*seconds) * time.Second * 3 / 8
	}
	f.say("The kubelet of %s was running when it last reported. Watching its Lease for %s.", f.node.Name, wait)
	for deadline := time.Now().Add(wait); time.Now().Before(deadline); {
		if err := errors.Join(pause(ctx, time.Second), f.silent(ctx)); err != nil {
			return err
		}
	}
	return nil
}

func unreachable(node *v1.Node) bool {
	return !slices.ContainsFunc(node.Status.Conditions, func(c v1.NodeCondition) bool {
		return c.Type == v1.NodeReady &&
			c.Status == v1.ConditionFalse
	})
}

// lease returns nil if the node has none that was ever renewed, or the user may not read it.
func (f *Fence) lease(ctx context.Context) (*coordinationv1.LeaseSpec, error) {
	lease, err := f.client.CoordinationV1().Leases(v1.NamespaceNodeLease).Get(ctx, f.node.Name, metav1.GetOptions{})
	switch {
	case apierrors.IsNotFound(err), apierrors.IsForbidden(err):
		return nil, nil
	case err != nil:
		return nil, fmt.Errorf("reading the Lease of %s: %w", f.node.Name, err)
	case lease.Spec.RenewTime == nil:
		return nil, nil
	}
	return &lease.Spec, nil
}

// silent fails if the kubelet has renewed its Lease since Vet.
func (f *Fence) silent(ctx context.Context) error {
	lease, err := f.lease(ctx)
	if err == nil && lease != nil && !lease.RenewTime.Time.Equal(f.renewed) {
		return fmt.Errorf("refusing to fence %s: its kubelet is renewing its Lease, so the machine is running. Power it off first", f.node.Name)
	}
	return err
}

// Apply taints the node. NoSchedule goes on first: the sidecar then need not wait for taint eviction, which deletes
// by name and would hit the replacements. NoExecute follows, for all that the sidecar does not move.
func (f *Fence) Apply(ctx context.Context, snapshot *topology.Snapshot, sidecarSeen bool) error {
	if !hasTaint(f.node, v1.TaintEffectNoExecute) {
		if err := f.taint(ctx, v1.TaintEffectNoSchedule); err != nil {
			return err
		}
		f.awaitSidecar(ctx, snapshot, sidecarSeen)
	}
	// An interrupt must not leave half a fence.
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), 30*time.Second)
	defer cancel()
	if err := f.taint(ctx, v1.TaintEffectNoExecute); err != nil {
		return fmt.Errorf("%w. The node keeps the taint that it has: run fence again, or unfence", err)
	}
	return nil
}

func hasTaint(node *v1.Node, effect v1.TaintEffect) bool {
	wanted := evacuation.Taint(effect)
	return slices.ContainsFunc(node.Spec.Taints, func(t v1.Taint) bool { return wanted.MatchTaint(&t) })
}

func (f *Fence) taint(ctx context.Context, effect v1.TaintEffect) error {
	taint := evacuation.Taint(effect)
	taint.TimeAdded = new(metav1.Now())
	outcome := "Tainted %s with %s."
	err := f.setTaints(ctx, func(node *v1.Node) ([]v1.Taint, error) {
		if err := errors.Join(refusal(node), f.silent(ctx)); err != nil {
			return nil, err
		}
		if hasTaint(node, effect) {
			outcome = "%s already has %s."
			return node.Spec.Taints, nil
		}
		return append(slices.Clone(node.Spec.Taints), taint), nil
	})
	if err == nil {
		f.say(outcome, f.node.Name, taint.ToString())
	}
	return err
}

// Fenced reports whether the node had the out-of-service taint, with any effect, when it was read.
func (f *Fence) Fenced() bool { return slices.ContainsFunc(f.node.Spec.Taints, isFence) }

func isFence(taint v1.Taint) bool { return taint.Key == v1.TaintNodeOutOfService }

// Remove takes the taint off.
func (f *Fence) Remove(ctx context.Context) error {
	err := f.setTaints(ctx, func(node *v1.Node) ([]v1.Taint, error) {
		return slices.DeleteFunc(slices.Clone(node.Spec.Taints), isFence), nil
	})
	if err != nil {
		return err
	}
	f.say("Removed the out-of-service taint from %s.", f.node.Name)
	if !trim(f.node).Ready {
		f.say("It is not Ready, and takes no pods until it is.")
	}
	return nil
}

// setTaints writes only if the node is still as it was when change looked at it.
func (f *Fence) setTaints(ctx context.Context, change func(*v1.Node) ([]v1.Taint, error)) error {
	nodes := f.client.CoreV1().Nodes()
	backoff := retry.DefaultRetry
	backoff.Steps = 20
	return retry.RetryOnConflict(backoff, func() error {
		node, err := nodes.Get(ctx, f.node.Name, metav1.GetOptions{})
		if err != nil {
			return err
		}
		if node.UID != f.node.UID {
			return fmt.Errorf("node %s has been replaced by another of that name", node.Name)
		}
		taints, err := change(node)
		if err != nil || len(taints) == len(node.Spec.Taints) {
			return err
		}
		patch, err := json.Marshal(map[string]any{
			"metadata": map[string]any{"resourceVersion": node.ResourceVersion},
			"spec":     map[string]any{"taints": taints},
		})
		if err == nil {
			_, err = nodes.Patch(ctx, node.Name, types.MergePatchType, patch, metav1.PatchOptions{FieldManager: "kubectl-zonekeeper"})
		}
		return err
	})
}

func pause(ctx context.Context, d time.Duration) error {
	select {
	case <-ctx.Done():
		return ctx.Err()
	case <-time.After(d):
		return nil
	}
}
