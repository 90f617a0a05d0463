package testbed

import (
	"strings"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// The builders in this file only return objects. Change them as needed, and pass them to Create.

// The binding modes, by shorter names.
const (
	Immediate       = storagev1.VolumeBindingImmediate
	WaitForConsumer = storagev1.VolumeBindingWaitForFirstConsumer
)

// Class builds a StorageClass of the world's driver. Each parameter is written "key=value".
func (w *World) Class(name string, mode storagev1.VolumeBindingMode, parameters ...string) *storagev1.StorageClass {
	class := &storagev1.StorageClass{
		ObjectMeta: metav1.ObjectMeta{Name: w.Name(name)}, Provisioner: w.Driver, VolumeBindingMode: &mode, Parameters: map[string]string{},
	}
	for _, parameter := range parameters {
		key, value, _ := strings.Cut(parameter, "=")
		class.Parameters[key] = value
	}
	return class
}

// Claim builds a ReadWriteOnce claim. With a nil class, it can only bind to a static PV.
func (w *World) Claim(name string, class *storagev1.StorageClass) *corev1.PersistentVolumeClaim {
	return &corev1.PersistentVolumeClaim{
		ObjectMeta: w.Meta(name),
		Spec: corev1.PersistentVolumeClaimSpec{
			StorageClassName: new(className(class)),
			AccessModes:      []corev1.PersistentVolumeAccessMode{corev1.ReadWriteOnce},
			Resources:        corev1.VolumeResourceRequirements{Requests: oneGiB()},
		},
	}
}

// Clone builds a claim that copies another.
func (w *World) Clone(name string, class *storagev1.StorageClass, source string) *corev1.PersistentVolumeClaim {
	claim := w.Claim(name, class)
	claim.Spec.DataSource = &corev1.TypedLocalObjectReference{Kind: "PersistentVolumeClaim", Name: source}
	return claim
}

// StaticVolume builds a PV with no node affinity, and a claim of the given name, each reserved for the other.
// The class may be nil. Make the disk with Cloud.AddDisk.
func (w *World) StaticVolume(name string, class *storagev1.StorageClass, handle string) (*corev1.PersistentVolume, *corev1.PersistentVolumeClaim) {
	claim := w.Claim(name, class)
	claim.Spec.VolumeName = w.Name(name)
	return &corev1.PersistentVolume{
		ObjectMeta: metav1.ObjectMeta{Name: w.Name(name)},
		Spec: corev1.PersistentVolumeSpec{
			StorageClassName:       className(class),
			ClaimRef:               &corev1.ObjectReference{Namespace: w.Namespace, Name: name},
			AccessModes:            []corev1.PersistentVolumeAccessMode{corev1.ReadWriteOnce},
			Capacity:               oneGiB(),
			PersistentVolumeSource: corev1.PersistentVolumeSource{CSI: &corev1.CSIPersistentVolumeSource{Driver: w.Driver, VolumeHandle: handle}},
		},
	}, claim
}

// Pod builds a pod that mounts the named claims. It has the label app=name.
func (w *World) Pod(name string, claims ...string) *corev1.Pod {
	template := podTemplate(name, claims)
	pod := &corev1.Pod{ObjectMeta: w.Meta(name), Spec: template.Spec}
	pod.Labels = template.Labels
	return pod
}

// StatefulSet builds a set whose pods start in parallel, with the label app=name and a claim data-<pod> each.
func (w *World) StatefulSet(name string, replicas int32, class *storagev1.StorageClass) *appsv1.StatefulSet {
	template := podTemplate(name, nil)
	template.Spec.Containers[0].VolumeMounts = []corev1.VolumeMount{{Name: "data", MountPath: "/data"}}
	return &appsv1.StatefulSet{
		ObjectMeta: w.Meta(name),
		Spec: appsv1.StatefulSetSpec{
			Replicas:             &replicas,
			ServiceName:          name,
			Selector:             &metav1.LabelSelector{MatchLabels: map[string]string{"app": name}},
			PodManagementPolicy:  appsv1.ParallelPodManagement,
			Template:             template,
			VolumeClaimTemplates: []corev1.PersistentVolumeClaim{{ObjectMeta: metav1.ObjectMeta{Name: "data"}, Spec: w.Claim("", class).Spec}},
		},
	}
}

// Deployment builds a Deployment of one pod that mounts the named claims and has the label app=name.
func (w *World) Deployment(name string, strategy appsv1.DeploymentStrategyType, claims ...string) *appsv1.Deployment {
	return &appsv1.Deployment{
		ObjectMeta: w.Meta(name),
		Spec: appsv1.DeploymentSpec{
			Selector: &metav1.LabelSelector{MatchLabels: map[string]string{"app": name}},
			Strategy: appsv1.DeploymentStrategy{Type: strategy},
			Template: podTemplate(name, claims),
		},
	}
}

// InZone returns a nodeSelector for a zone.
func InZone(zone string) map[string]string { return map[string]string{corev1.LabelTopologyZone: zone} }

func podTemplate(app string, claims []string) corev1.PodTemplateSpec {
	container := corev1.Container{Name: "app", Image: "example.com/app"}
	var volumes []corev1.Volume
	for _, claim := range claims {
		container.VolumeMounts = append(container.VolumeMounts, corev1.VolumeMount{Name: claim, MountPath: "/" + claim})
		volumes = append(volumes, corev1.Volume{
			Name:         claim,
			VolumeSource: corev1.VolumeSource{PersistentVolumeClaim: &corev1.PersistentVolumeClaimVolumeSource{ClaimName: claim}},
		})
	}
	return corev1.PodTemplateSpec{
		ObjectMeta: metav1.ObjectMeta{Labels: map[string]string{"app": app}},
		Spec:       corev1.PodSpec{Containers: []corev1.Container{container}, Volumes: volumes},
	}
}

func className(class *storagev1.StorageClass) string {
	if class == nil {
		return ""
	}
	return class.Name
}

func oneGiB() corev1.ResourceList {
	return corev1.ResourceList{corev1.ResourceStorage: resource.MustParse("1Gi")}
}
