package testbed

import (
	"strings"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	storagev1 "k8s.io/api/storage/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/intstr"

	"github.com/csi-zonekeeper/csi-zonekeeper/test/internal/simkubelet"
)

// The builders in this file only return objects, with Kubernetes' defaults. Change them as needed, and pass them to Create.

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
func (w *World) StaticVolume(
	name string, class *storagev1.StorageClass, handle string,
) (*corev1.PersistentVolume, *corev1.PersistentVolumeClaim) {
	claim := w.Claim(name, class)
	claim.Spec.VolumeName = w.Name(name)
	return &corev1.PersistentVolume{
		ObjectMeta: metav1.ObjectMeta{Name: w.Name(name)},
		Spec: corev1.PersistentVolumeSpec{
			StorageClassName: className(class),
			ClaimRef:         &corev1.ObjectReference{Namespace: w.Namespace, Name: name},
			AccessModes:      []corev1.PersistentVolumeAccessMode{corev1.ReadWriteOnce},
			Capacity:         oneGiB(),
			PersistentVolumeSource: corev1.PersistentVolumeSource{
				CSI: &corev1.CSIPersistentVolumeSource{Driver: w.Driver, VolumeHandle: handle},
			},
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

// StatefulSet builds a set whose pods have the label app=name and a claim data-<pod> each. It is OrderedReady: see Parallel.
func (w *World) StatefulSet(name string, replicas int32, class *storagev1.StorageClass) *appsv1.StatefulSet {
	template := podTemplate(name, nil)
	template.Spec.Containers[0].VolumeMounts = []corev1.VolumeMount{{Name: "data", MountPath: "/data"}}
	return &appsv1.StatefulSet{
		ObjectMeta: w.Meta(name),
		Spec: appsv1.StatefulSetSpec{
			Replicas:    &replicas,
			ServiceName: name,
			Selector:    appSelector(name),
			Template:    template,
			VolumeClaimTemplates: []corev1.PersistentVolumeClaim{
				{ObjectMeta: metav1.ObjectMeta{Name: "data"}, Spec: w.Claim("", class).Spec},
			},
		},
	}
}

// Parallel makes a set start and replace each pod without waiting for the others, and returns it.
func Parallel(set *appsv1.StatefulSet) *appsv1.StatefulSet {
	set.Spec.PodManagementPolicy = appsv1.ParallelPodManagement
	return set
}

// Deployment builds a Deployment of one pod that mounts the named claims and has the label app=name.
func (w *World) Deployment(name string, strategy appsv1.DeploymentStrategyType, claims ...string) *appsv1.Deployment {
	return &appsv1.Deployment{
		ObjectMeta: w.Meta(name),
		Spec: appsv1.DeploymentSpec{
			Selector: appSelector(name),
			Strategy: appsv1.DeploymentStrategy{Type: strategy},
			Template: podTemplate(name, claims),
		},
	}
}

// Job builds a Job of one pod that mounts the named claims and has the label app=name. It runs until FinishPod, or see RunFor.
func (w *World) Job(name string, claims ...string) *batchv1.Job {
	template := podTemplate(name, claims)
	template.Spec.RestartPolicy = corev1.RestartPolicyNever
	return &batchv1.Job{ObjectMeta: w.Meta(name), Spec: batchv1.JobSpec{Template: template}}
}

// RunFor makes each pod of a Job succeed once it has run for d, and returns the Job.
func RunFor(d time.Duration, job *batchv1.Job) *batchv1.Job {
	metav1.SetMetaDataAnnotation(&job.Spec.Template.ObjectMeta, simkubelet.RunTimeAnnotation, d.String())
	return job
}

// RetryOnlyDisruptions makes a Job fail with its first pod, unless that pod ends with the condition DisruptionTarget
// or in a reboot of its node. It returns the Job.
func (w *World) RetryOnlyDisruptions(job *batchv1.Job) *batchv1.Job {
	if strings.HasPrefix(w.Plane.Version, "1.25.") { // It has no podFailurePolicy, so the Job keeps its retries.
		return job
	}
	disrupted := batchv1.PodFailurePolicyOnPodConditionsPattern{Type: corev1.DisruptionTarget, Status: corev1.ConditionTrue}
	rebooted := batchv1.PodFailurePolicyOnExitCodesRequirement{
		Operator: batchv1.PodFailurePolicyOnExitCodesOpIn, Values: []int32{simkubelet.ExitCodeAfterReboot},
	}
	job.Spec.BackoffLimit = new(int32(0))
	job.Spec.PodFailurePolicy = &batchv1.PodFailurePolicy{Rules: []batchv1.PodFailurePolicyRule{
		{Action: batchv1.PodFailurePolicyActionIgnore, OnPodConditions: []batchv1.PodFailurePolicyOnPodConditionsPattern{disrupted}},
		{Action: batchv1.PodFailurePolicyActionIgnore, OnExitCodes: &rebooted},
	}}
	return job
}

// Budget builds a PodDisruptionBudget for the pods with the label app=name.
func (w *World) Budget(name string, maxUnavailable int32) *policyv1.PodDisruptionBudget {
	return &policyv1.PodDisruptionBudget{
		ObjectMeta: w.Meta(name),
		Spec:       policyv1.PodDisruptionBudgetSpec{Selector: appSelector(name), MaxUnavailable: new(intstr.FromInt32(maxUnavailable))},
	}
}

// OnePer returns the required anti-affinity that keeps the pods with the label app=name to one for each value of a node label.
func OnePer(topologyKey, name string) *corev1.Affinity {
	return &corev1.Affinity{PodAntiAffinity: &corev1.PodAntiAffinity{
		RequiredDuringSchedulingIgnoredDuringExecution: []corev1.PodAffinityTerm{
			{TopologyKey: topologyKey, LabelSelector: appSelector(name)},
		},
	}}
}

// SpreadOver returns the constraint that spreads the pods with the label app=name evenly over the values of a node label.
func SpreadOver(topologyKey, name string) []corev1.TopologySpreadConstraint {
	return []corev1.TopologySpreadConstraint{
		{MaxSkew: 1, TopologyKey: topologyKey, WhenUnsatisfiable: corev1.DoNotSchedule, LabelSelector: appSelector(name)},
	}
}

// CPUs returns a list of that many CPUs, for a container's requests or NodeSpec.Allocatable.
func CPUs(count int64) corev1.ResourceList {
	return corev1.ResourceList{corev1.ResourceCPU: *resource.NewQuantity(count, resource.DecimalSI)}
}

// InZone returns a nodeSelector for a zone.
func InZone(zone string) map[string]string { return map[string]string{corev1.LabelTopologyZone: zone} }

func appSelector(app string) *metav1.LabelSelector {
	return &metav1.LabelSelector{MatchLabels: map[string]string{"app": app}}
}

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
