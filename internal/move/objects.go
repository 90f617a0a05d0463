package move

import (
	"fmt"
	"slices"
	"strings"

	appsv1 "k8s.io/api/apps/v1"
	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	volumehelper "k8s.io/component-helpers/storage/volume"
	"k8s.io/utils/ptr"

	"github.com/csi-zonekeeper/csi-zonekeeper/topology"
)

// patch returns the write that makes a change, or an idle step if the object is so already.
func patch[T Object](object T, change func(T)) Step {
	patched, _ := object.DeepCopyObject().(T)
	change(patched)
	if equality.Semantic.DeepEqual(object, patched) {
		return Step{}
	}
	return Step{Writes: []Write{{Verb: Patch, Object: object, Patched: patched}}}
}

func terminating(object metav1.Object) bool { return object.GetDeletionTimestamp() != nil }

func retain(volume *v1.PersistentVolume) {
	volume.Spec.PersistentVolumeReclaimPolicy = v1.PersistentVolumeReclaimRetain
}

// claimOf names the PVC that a PV, which may be nil, is bound to or reserved for.
// One in another namespace has that before its name.
func (v *View) claimOf(volume *v1.PersistentVolume) string {
	switch {
	case volume == nil || volume.Spec.ClaimRef == nil:
		return ""
	case volume.Spec.ClaimRef.Namespace != v.Move.Namespace:
		return volume.Spec.ClaimRef.Namespace + "/" + volume.Spec.ClaimRef.Name
	}
	return volume.Spec.ClaimRef.Name
}

func (v *View) volumeOf(claim string) *v1.PersistentVolume {
	if found := v.Claims[claim]; found != nil {
		return v.Volumes[found.Spec.VolumeName]
	}
	return nil
}

// inUse reports whether the disk's PVC and the named PV are bound to each other, and the PVC is to stay.
func (v *View) inUse(d Disk, name string) bool {
	claim, volume := v.Claims[d.Claim], v.Volumes[name]
	return claim != nil && !terminating(claim) && claim.Spec.VolumeName == name &&
		v.claimOf(volume) == d.Claim && volume.Spec.ClaimRef.UID == claim.UID && volume.Status.Phase == v1.VolumeBound
}

// users returns the pods that name any of the PVCs.
func (v *View) users(claims []string) []*v1.Pod {
	return slices.DeleteFunc(slices.Clone(v.Pods), func(pod *v1.Pod) bool { return !mounts(pod.Spec, claims) })
}

func mounts(pod v1.PodSpec, claims []string) bool {
	return slices.ContainsFunc(pod.Volumes, func(volume v1.Volume) bool {
		return volume.PersistentVolumeClaim != nil && slices.Contains(claims, volume.PersistentVolumeClaim.ClaimName)
	})
}

func (m Move) foreignFinalizers(claim *v1.PersistentVolumeClaim) []string {
	return slices.DeleteFunc(slices.Clone(claim.Finalizers), func(name string) bool {
		return name == Finalizer || name == "kubernetes.io/pvc-protection" || m.Restore && name == snapshotFinalizer
	})
}

// changing reports whether a resize or a change of VolumeAttributesClass has been asked for and is not complete.
func changing(claim *v1.PersistentVolumeClaim) bool {
	capacity, known := claim.Status.Capacity[v1.ResourceStorage]
	return known && claim.Spec.Resources.Requests.Storage().Cmp(capacity) > 0 || claim.Status.ModifyVolumeStatus != nil ||
		slices.ContainsFunc(claim.Status.Conditions, func(c v1.PersistentVolumeClaimCondition) bool {
			resizes := c.Type == v1.PersistentVolumeClaimResizing || c.Type == v1.PersistentVolumeClaimFileSystemResizePending
			return resizes && c.Status == v1.ConditionTrue
		})
}

// diskLike asks for a disk like the one that a PVC has.
func diskLike(claim *v1.PersistentVolumeClaim, volume *v1.PersistentVolume) v1.PersistentVolumeClaimSpec {
	return v1.PersistentVolumeClaimSpec{
		AccessModes:               volume.Spec.AccessModes,
		Resources:                 v1.VolumeResourceRequirements{Requests: v1.ResourceList{v1.ResourceStorage: *volume.Spec.Capacity.Storage()}},
		StorageClassName:          new(volumehelper.GetPersistentVolumeClaimClass(claim)),
		VolumeMode:                volume.Spec.VolumeMode,
		VolumeAttributesClassName: claim.Spec.VolumeAttributesClassName,
	}
}

// wants reports whether a StatefulSet should have a pod of this name.
func wants(set *appsv1.StatefulSet, pod string) bool {
	ordinal, found := topology.Ordinal(pod, set.Name)
	first := topology.FirstOrdinal(set)
	return found && !terminating(set) && ordinal >= first && ordinal < first+int(ptr.Deref(set.Spec.Replicas, 1))
}

// templateOf returns the template from which a StatefulSet would create a PVC, or nil.
func templateOf(set *appsv1.StatefulSet, claim string) *v1.PersistentVolumeClaim {
	for i, template := range set.Spec.VolumeClaimTemplates {
		if _, found := topology.Ordinal(claim, template.Name+"-"+set.Name); found {
			return &set.Spec.VolumeClaimTemplates[i]
		}
	}
	return nil
}

// binds reports whether a new PVC would take a PV that is reserved for its name. Kubernetes passes over one that is too
// small or of another mode, and has an empty disk made.
func binds(claim *v1.PersistentVolumeClaim, volume *v1.PersistentVolume) bool {
	reserved := volume.DeepCopy()
	reserved.Spec.ClaimRef = &v1.ObjectReference{Namespace: claim.Namespace, Name: claim.Name}
	match, _ := volumehelper.FindMatchingVolume(claim, []*v1.PersistentVolume{reserved}, nil, nil, false, true) // An error is no match.
	return match != nil && volumehelper.CheckAccessModes(claim, reserved)
}

// templateMismatch says why a PVC that a StatefulSet creates would pass over a PV that is reserved for it, if it would.
func templateMismatch(sets []*appsv1.StatefulSet, claim string, volume *v1.PersistentVolume) string {
	for _, set := range sets {
		template := templateOf(set, claim).DeepCopy()
		if template == nil {
			continue
		}
		template.Namespace, template.Name, template.UID = set.Namespace, claim, ""
		if asked, has := template.Spec, volume.Spec; !binds(template, volume) {
			return fmt.Sprintf("the volumeClaimTemplate of StatefulSet %s (%s) would not bind the disk of PVC %s (%s), "+
				"so the pod would start on an empty disk",
				set.Name, describe(asked.Resources.Requests, asked.AccessModes, asked.VolumeMode, asked.VolumeAttributesClassName),
				claim, describe(has.Capacity, has.AccessModes, has.VolumeMode, has.VolumeAttributesClassName))
		}
	}
	return ""
}

func describe(size v1.ResourceList, access []v1.PersistentVolumeAccessMode, mode *v1.PersistentVolumeMode, attributesClass *string) string {
	parts := []string{size.Storage().String()}
	for _, each := range access {
		parts = append(parts, string(each))
	}
	if mode != nil {
		parts = append(parts, string(*mode))
	}
	if ptr.Deref(attributesClass, "") != "" {
		parts = append(parts, "VolumeAttributesClass "+*attributesClass)
	}
	return strings.Join(parts, ", ")
}
