package topology

import (
	"strings"

	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// A volume populator fills a claim by making a second, "prime" claim, and then rebinding the prime's PV to the first.

// The kinds of Source that the provisioner serves itself.
const (
	KindClaim    = "PersistentVolumeClaim"
	KindSnapshot = "VolumeSnapshot"
)

// populatorLink reports whether a populator fills the claim, and returns a key that such a claim shares with its prime.
func populatorLink(claim *v1.PersistentVolumeClaim, source *Source) (populated bool, key string) {
	// Velero's data mover marks the claim with a selector, and copies its labels to the prime.
	velero := ""
	if snapshot := claim.Labels["velero.io/volume-snapshot-name"]; snapshot != "" {
		velero = claim.Labels["velero.io/restore-name"] + "/" + snapshot
	}
	if selector := claim.Spec.Selector; selector != nil && selector.MatchLabels["velero.io/dynamic-pv-restore"] != "" {
		return true, velero
	}
	if owner := metav1.GetControllerOfNoCopy(claim); owner != nil && owner.Kind == "DataDownload" {
		return false, velero
	}
	// lib-volume-populator, VolSync and CDI name the prime after the claim's UID.
	if source != nil && source.Kind != KindClaim && source.Kind != KindSnapshot {
		return true, string(claim.UID)
	}
	for _, prefix := range []string{"prime-", "vs-prime-", "tmp-pvc-"} {
		if uid, found := strings.CutPrefix(claim.Name, prefix); found {
			return false, uid
		}
	}
	return false, ""
}

// PrimeOf returns the claim through which a populator has this claim's disk made, or nil.
func (s *Snapshot) PrimeOf(claim *Claim) *Claim { return s.counterpart(claim, true) }

// TargetOf returns the claim that will get this prime claim's disk, or nil if this is no prime claim.
func (s *Snapshot) TargetOf(prime *Claim) *Claim { return s.counterpart(prime, false) }

func (s *Snapshot) counterpart(claim *Claim, populated bool) (found *Claim) {
	if claim.Populated != populated {
		return nil
	}
	for _, other := range s.claimsByPopulatorKey.get(claim.populatorKey) {
		if other.Populated != populated {
			if found != nil {
				return nil
			}
			found = other
		}
	}
	return found
}
