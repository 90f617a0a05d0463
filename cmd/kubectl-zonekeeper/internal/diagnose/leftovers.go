package diagnose

import (
	"fmt"
	"slices"

	v1 "k8s.io/api/core/v1"

	"github.com/csi-zonekeeper/csi-zonekeeper/cmd/kubectl-zonekeeper/internal/cluster"
	"github.com/csi-zonekeeper/csi-zonekeeper/cmd/kubectl-zonekeeper/internal/inventory"
	"github.com/csi-zonekeeper/csi-zonekeeper/topology/evacuation"
)

// Leftovers returns what is left on a fenced node from before the fence, or is still leaving it.
func (c *Cluster) Leftovers(name string) ([]string, error) {
	for _, kind := range []inventory.Kind{inventory.Node, inventory.Attachment} {
		if why, missing := c.Inventory.Missing[kind]; missing {
			return nil, fmt.Errorf("cannot tell what is left on %s: %s", name, why)
		}
	}
	node := c.Node(name)
	if node == nil {
		return nil, fmt.Errorf("node %q not found", name)
	}
	leaving := evacuation.Leftovers(c.Snapshot(), name)
	fenced := taintedAt(node, v1.TaintNodeOutOfService)
	if fenced.IsZero() && node.Ready {
		fenced = node.ReadyChanged // kubectl taint does not date a taint.
	}
	var left []string
	for _, attachment := range cluster.SortedAttachments(c.AttachmentsOn(name)) {
		d := c.DiskOf(attachment)
		switch holders := c.UsersOn(name, d); {
		case attachment.DetachError != nil:
			left = append(left, fmt.Sprintf("%s fails to detach: %s", diskText(d), excerpt(attachment.DetachError.Message)))
		case attachment.Deleting():
			left = append(left, diskText(d)+" is still being detached")
		case len(holders) == 0:
			left = append(left, diskText(d)+" is still attached, and Kubernetes should detach it shortly")
		case fenced.IsZero() || !attachment.Created.After(fenced):
			left = append(left, fmt.Sprintf("%s is still attached for pod %s; to let it go: %s",
				diskText(d), podKey(holders[0]), c.on("delete", podRef(holders[0]), "")))
		}
	}
	for _, pod := range cluster.SortedPods(c.PodsOn(name)) {
		if !pod.Finished && slices.Contains(leaving, "pod "+podKey(pod)) {
			left = append(left, "pod "+podKey(pod)+" is still Terminating")
		}
	}
	return left, nil
}

// HasSidecar reports whether any csi-zonekeeper can be seen to run.
func (c *Cluster) HasSidecar() bool { return c.controllers.Any() }
