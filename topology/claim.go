package topology

import (
	"time"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	volumehelper "k8s.io/component-helpers/storage/volume"
)

// Claim is a PersistentVolumeClaim.
type Claim struct {
	Namespace, Name string
	UID             types.UID
	ResourceVersion string
	Created         time.Time
	// Annotations holds only ours. Any tenant can write them, so there are few, and long values are cut short.
	Annotations map[string]string
	Class       string
	// Volume names the PersistentVolume that the claim is bound to or asks for.
	Volume string
	// SelectedNode is the scheduler's choice, for a WaitForFirstConsumer claim.
	SelectedNode string
	// Source is what the claim is cloned or restored from, or nil.
	Source      *Source
	Terminating bool
}

// Source is a claim's data source.
type Source struct {
	Kind string
	types.NamespacedName
}

func newClaim(claim *v1.PersistentVolumeClaim) *Claim {
	c := &Claim{
		Namespace:       claim.Namespace,
		Name:            claim.Name,
		UID:             claim.UID,
		ResourceVersion: claim.ResourceVersion,
		Created:         claim.CreationTimestamp.Time,
		Annotations:     oursBounded(claim.Annotations),
		Class:           bounded(volumehelper.GetPersistentVolumeClaimClass(claim)),
		Volume:          bounded(claim.Spec.VolumeName),
		SelectedNode:    bounded(claim.Annotations[volumehelper.AnnSelectedNode]),
		Terminating:     claim.DeletionTimestamp != nil,
	}
	if ref := claim.Spec.DataSourceRef; ref != nil {
		c.Source = &Source{bounded(ref.Kind), types.NamespacedName{Namespace: claim.Namespace, Name: bounded(ref.Name)}}
		if ref.Namespace != nil && *ref.Namespace != "" {
			c.Source.Namespace = *ref.Namespace
		}
	} else if ref := claim.Spec.DataSource; ref != nil {
		c.Source = &Source{bounded(ref.Kind), types.NamespacedName{Namespace: claim.Namespace, Name: bounded(ref.Name)}}
	}
	return c
}

// Key returns the claim's namespace and name.
func (c *Claim) Key() types.NamespacedName {
	return types.NamespacedName{Namespace: c.Namespace, Name: c.Name}
}

func (c *Claim) addTo(s *Snapshot) {
	s.claims[c.Key()] = c
	s.claimsByUID[c.UID] = c
}

func (c *Claim) removeFrom(s *Snapshot) {
	if old := s.claims[c.Key()]; old != nil {
		delete(s.claims, old.Key())
		delete(s.claimsByUID, old.UID)
	}
}
