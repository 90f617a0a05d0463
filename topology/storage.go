package topology

import (
	"maps"
	"slices"
	"strings"
	"time"

	v1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	"k8s.io/apimachinery/pkg/types"
	volumehelper "k8s.io/component-helpers/storage/volume"
	csitranslation "k8s.io/csi-translation-lib"
	"k8s.io/csi-translation-lib/plugins"
	"k8s.io/klog/v2"
)

// Disk is a volume as its CSI driver knows it.
type Disk struct{ Driver, Handle string }

func diskOf(spec *v1.PersistentVolumeSpec) Disk {
	if spec.CSI == nil {
		return Disk{}
	}
	return Disk{Driver: spec.CSI.Driver, Handle: spec.CSI.VolumeHandle}
}

// Same reports whether two handles may name one disk.
func (d Disk) Same(other Disk) bool { return d.canonical() == other.canonical() }

// canonical undoes the differences in spelling that one disk's handles can have.
func (d Disk) canonical() Disk {
	if d.Driver == plugins.AzureDiskDriverName {
		d.Handle = strings.ToLower(d.Handle)
	}
	return d
}

// Class is a StorageClass.
type Class struct {
	Name string
	UID  types.UID
	// Driver is the provisioner, or the CSI driver that has replaced an in-tree one.
	Driver     string
	Parameters map[string]string
	// Annotations holds only ours.
	Annotations map[string]string
	// Immediate is false for WaitForFirstConsumer.
	Immediate bool
	// Allowed holds one term for each combination in allowedTopologies. None means no limit.
	Allowed []Term
}

func newClass(class *storagev1.StorageClass) *Class {
	c := &Class{
		Name:        class.Name,
		UID:         class.UID,
		Driver:      class.Provisioner,
		Parameters:  class.Parameters,
		Annotations: ours(class.Annotations),
		Immediate:   class.VolumeBindingMode == nil || *class.VolumeBindingMode == storagev1.VolumeBindingImmediate,
	}
	translator := csitranslation.New()
	if driver, err := translator.GetCSINameFromInTreeName(class.Provisioner); err == nil {
		c.Driver = driver
		if translated, err := translator.TranslateInTreeStorageClassToCSI(klog.Logger{}, class.Provisioner, class); err == nil {
			// Translation drops the parameters that it does not know, and so ours.
			c.Parameters = map[string]string{}
			maps.Copy(c.Parameters, translated.Parameters)
			maps.Copy(c.Parameters, ours(class.Parameters))
			class = translated
		}
	}
	c.Allowed = expand(class.AllowedTopologies)
	return c
}

func (c *Class) addTo(s *Snapshot)      { s.classes[c.Name] = c }
func (c *Class) removeFrom(s *Snapshot) { delete(s.classes, c.Name) }

// Volume is a PersistentVolume.
type Volume struct {
	Name            string
	UID             types.UID
	ResourceVersion string
	Created         time.Time
	Labels          map[string]string
	// Annotations holds only ours.
	Annotations map[string]string
	// Disk is zero for a volume that no CSI driver serves.
	Disk
	// Attributes are the CSI volume attributes.
	Attributes map[string]string
	Class      string
	// Claim is zero for a volume that nothing has claimed.
	Claim types.NamespacedName
	// Affinity is as the scheduler reads it: an in-tree volume's is translated, and may come from its zone label.
	Affinity *v1.NodeSelector
	// AffinityStored is whether the API object itself has node affinity.
	AffinityStored bool
	// SingleNode is whether Kubernetes attaches the volume to one node at a time.
	SingleNode bool
	InTree     bool
}

func newVolume(pv *v1.PersistentVolume) *Volume {
	v := &Volume{
		Name:            pv.Name,
		UID:             pv.UID,
		ResourceVersion: pv.ResourceVersion,
		Created:         pv.CreationTimestamp.Time,
		Labels:          pv.Labels,
		Annotations:     ours(pv.Annotations),
		Class:           volumehelper.GetPersistentVolumeClass(pv),
		AffinityStored:  pv.Spec.NodeAffinity != nil,
		SingleNode:      singleNode(pv.Spec.AccessModes),
	}
	if ref := pv.Spec.ClaimRef; ref != nil {
		v.Claim = types.NamespacedName{Namespace: ref.Namespace, Name: ref.Name}
	}
	if translator := csitranslation.New(); translator.IsPVMigratable(pv) {
		// What cannot be translated is served by no CSI driver.
		if translated, err := translator.TranslateInTreePVToCSI(klog.Logger{}, pv); err == nil {
			pv, v.InTree = translated, true
		}
	}
	v.Disk = diskOf(&pv.Spec)
	if pv.Spec.CSI != nil {
		v.Attributes = pv.Spec.CSI.VolumeAttributes
	}
	if pv.Spec.NodeAffinity != nil {
		v.Affinity = pv.Spec.NodeAffinity.Required
	}
	return v
}

func singleNode(modes []v1.PersistentVolumeAccessMode) bool {
	return len(modes) > 0 && !slices.Contains(modes, v1.ReadWriteMany) && !slices.Contains(modes, v1.ReadOnlyMany)
}

func (v *Volume) addTo(s *Snapshot) {
	s.volumes[v.Name] = v
	if v.Driver != "" {
		s.volumesByDisk.add(v.canonical(), v)
	}
}

func (v *Volume) removeFrom(s *Snapshot) {
	if old := s.volumes[v.Name]; old != nil {
		delete(s.volumes, old.Name)
		s.volumesByDisk.remove(old.canonical(), old)
	}
}

// Attachment is a VolumeAttachment.
type Attachment struct {
	Name    string
	UID     types.UID
	Created time.Time
	// Deleted is when the detach was asked for, or zero.
	Deleted time.Time
	Driver  string
	Node    string
	// NodeID is the driver's name for the node, once the attacher has noted it.
	NodeID string
	// Volume names the PersistentVolume. It is empty for an inline volume, which has Inline instead.
	Volume                   string
	Inline                   Disk
	Attached                 bool
	AttachError, DetachError *storagev1.VolumeError
}

func newAttachment(va *storagev1.VolumeAttachment) *Attachment {
	a := &Attachment{
		Name:        va.Name,
		UID:         va.UID,
		Created:     va.CreationTimestamp.Time,
		Driver:      va.Spec.Attacher,
		Node:        va.Spec.NodeName,
		NodeID:      va.Annotations["csi.alpha.kubernetes.io/node-id"],
		Attached:    va.Status.Attached,
		AttachError: va.Status.AttachError,
		DetachError: va.Status.DetachError,
	}
	if va.DeletionTimestamp != nil {
		a.Deleted = va.DeletionTimestamp.Time
	}
	if name := va.Spec.Source.PersistentVolumeName; name != nil {
		a.Volume = *name
	} else if spec := va.Spec.Source.InlineVolumeSpec; spec != nil {
		a.Inline = diskOf(spec)
	}
	return a
}

// Deleting reports whether the detach has been asked for.
func (a *Attachment) Deleting() bool { return !a.Deleted.IsZero() }

func (a *Attachment) addTo(s *Snapshot) {
	s.attachments[a.Name] = a
	s.attachmentsByNode.add(a.Node, a)
	if a.Volume != "" {
		s.attachmentsByVolume.add(a.Volume, a)
	} else {
		s.inlineAttachments.add(a.Inline.canonical(), a)
	}
}

func (a *Attachment) removeFrom(s *Snapshot) {
	if old := s.attachments[a.Name]; old != nil {
		delete(s.attachments, old.Name)
		s.attachmentsByNode.remove(old.Node, old)
		s.attachmentsByVolume.remove(old.Volume, old)
		s.inlineAttachments.remove(old.Inline.canonical(), old)
	}
}
