package diagnose

import (
	"maps"
	"slices"

	"github.com/csi-zonekeeper/csi-zonekeeper/cmd/kubectl-zonekeeper/internal/inventory"
)

// Gap is something that was not checked.
type Gap struct {
	What string `json:"what"`
	Why  string `json:"why"`
	// Needed means that the answer depends on it: with such a gap, no finding does not mean healthy.
	Needed bool `json:"needed"`
}

// need reports whether a kind is known, and otherwise notes that the answer depends on it.
func (c *Cluster) need(kind inventory.Kind) bool {
	if c.inventory.Has(kind) {
		return true
	}
	c.needed[kind] = true
	c.misses++
	return false
}

// needIn is need for the objects of one namespace, which a dump or the user's rights may leave out.
func (c *Cluster) needIn(kind inventory.Kind, namespace string) bool {
	if c.sees(kind, namespace) {
		return true
	}
	c.needed[kind] = true
	c.misses++
	if !c.inventory.Live && !c.seen[namespace] {
		c.neededNamespaces[namespace] = true
	}
	return false
}

// noteCutOut notes that the answer depends on something that exists, as other objects show, and is not in the dump.
func (c *Cluster) noteCutOut(what string) {
	c.cutOut[what] = true
	c.misses++
}

func (c *Cluster) sees(kind inventory.Kind, namespace string) bool {
	if only, confined := c.inventory.Confined[kind]; confined {
		return only == namespace
	}
	return c.inventory.Has(kind) && (c.inventory.Live || c.seen[namespace])
}

// gaps must be called last, once the diagnosis has said what it needs.
func (c *Cluster) gaps() []Gap {
	gaps := []Gap{}
	for _, k := range []struct {
		kind inventory.Kind
		loss string
	}{
		{inventory.Node, "node health and where pods fit"},
		{inventory.Pod, "which pods run"},
		{inventory.Claim, "which disks pods use"},
		{inventory.Volume, "where disks are"},
		{inventory.Attachment, "attach and detach errors"},
		{inventory.Class, "binding modes and policy"},
		{inventory.Registration, "where drivers run, and attach limits"},
		{inventory.Driver, "which drivers attach"},
		{inventory.StatefulSet, "their templates and missing pods"},
		{inventory.Deployment, "their templates and strategies"},
		{inventory.Lease, "node heartbeats"},
	} {
		why, found := c.inventory.Missing[k.kind]
		if only, confined := c.inventory.Confined[k.kind]; confined {
			why, found = "you may list them only in namespace "+only, true
		}
		if found {
			gaps = append(gaps, Gap{What: plural(k.kind) + " (" + k.loss + ")", Why: why, Needed: c.needed[k.kind]})
		}
	}
	if unseen := c.unseenNamespaces(); len(unseen) > 0 {
		gaps = append(gaps, Gap{
			What: "pods and claims in namespace " + list(unseen), Why: "none in the dump",
			Needed: slices.ContainsFunc(unseen, func(namespace string) bool { return c.neededNamespaces[namespace] }),
		})
	}
	if len(c.cutOut) > 0 {
		gaps = append(gaps, Gap{What: list(sortedKeys(c.cutOut)), Why: "left out of the dump", Needed: true})
	}
	return gaps
}

func plural(kind inventory.Kind) string {
	if kind == inventory.Class {
		return "StorageClasses"
	}
	return string(kind) + "s"
}

func (c *Cluster) unseenNamespaces() []string {
	unseen := maps.Clone(c.neededNamespaces)
	for volume := range c.snapshot.Volumes() {
		if namespace := volume.Claim.Namespace; !c.inventory.Live && c.bound(volume) && !c.seen[namespace] {
			unseen[namespace] = true
		}
	}
	return sortedKeys(unseen)
}

// Blind reports whether some gap matters to the answer.
func Blind(gaps []Gap) bool { return slices.ContainsFunc(gaps, func(g Gap) bool { return g.Needed }) }
