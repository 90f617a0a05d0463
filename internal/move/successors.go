package move

import (
	"cmp"
	"fmt"
	"slices"

	appsv1 "k8s.io/api/apps/v1"
	batchv1 "k8s.io/api/batch/v1"
	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/utils/ptr"

	"github.com/csi-zonekeeper/csi-zonekeeper/internal/view"
	"github.com/csi-zonekeeper/csi-zonekeeper/topology"
)

// This file says which pods will use the PVCs after a move. Owners make them from their templates, not from the pods of today.

// fromTemplate returns the pod that a pod's owner would make in its place. It is nil if the owner has no known template, or
// would use an earlier one.
func (p Planner) fromTemplate(pod *topology.Pod) *v1.Pod {
	w := p.Cluster.WorkloadOf(pod)
	if w.Template == nil || w.Deployment != nil && w.Deployment.Spec.Paused {
		return nil
	}
	if set := w.StatefulSet; set != nil {
		ordinal, _ := topology.Ordinal(pod.Name, w.Name)
		rolling := ptr.Deref(set.Spec.UpdateStrategy.RollingUpdate, appsv1.RollingUpdateStatefulSetStrategy{})
		if ordinal < topology.FirstOrdinal(set)+int(ptr.Deref(rolling.Partition, 0)) {
			return nil
		}
	}
	next := w.PodFromTemplate(pod.Name)
	next.OwnerReferences = p.Cluster.PodObject(pod).OwnerReferences
	return next
}

// outdated reports whether a pod is known to have been made from an earlier template than its owner has now.
func (p Planner) outdated(pod *topology.Pod) bool {
	switch w := p.Cluster.WorkloadOf(pod); {
	case w.StatefulSet != nil:
		revision := w.StatefulSet.Status.UpdateRevision
		return revision != "" && revision != pod.Labels().Get(appsv1.StatefulSetRevisionLabel)
	case w.Deployment != nil:
		return w.Deployment.Status.UpdatedReplicas < w.Deployment.Status.Replicas
	}
	return false
}

// nextPod returns the pod to find a node for in place of a pod. Unless that pod is outdated it is the better guide, since
// it has what admission adds. A dump may not tell which it is, so the template's rules on nodes count as well.
func (p Planner) nextPod(pod *topology.Pod) *v1.Pod {
	next, template := p.Cluster.PodObject(pod).DeepCopy(), p.fromTemplate(pod)
	switch {
	case template == nil || pod.Node == "": // A pod with no node is not evicted.
	case p.outdated(pod):
		next.Labels, next.Spec = labels.Merge(next.Labels, template.Labels), template.Spec
	default:
		next.Spec.NodeSelector = labels.Merge(next.Spec.NodeSelector, template.Spec.NodeSelector)
		next.Spec.Affinity = cmp.Or(next.Spec.Affinity, template.Spec.Affinity)
	}
	next.Spec.NodeName, next.DeletionTimestamp, next.Status.Phase = "", nil, v1.PodPending
	return next
}

// futurePods returns a pod for each owner that would give it a PVC, and has no pod that uses it now.
func (p Planner) futurePods(claim *topology.Claim) (pods []*v1.Pod) {
	add := func(kind, name string, template *v1.PodTemplateSpec) {
		present := slices.ContainsFunc(p.Cluster.PodsUsing(claim), func(pod *topology.Pod) bool {
			w := p.Cluster.WorkloadOf(pod)
			return w.Kind == kind && w.Name == name
		})
		if !present && mounts(template.Spec, []string{claim.Name}) {
			pods = append(pods, podOf(template, claim.Namespace, fmt.Sprintf("of %s/%s", kind, name)))
		}
	}
	for _, set := range view.InNamespace[*appsv1.StatefulSet](p.Cluster, claim.Namespace) {
		add(view.KindStatefulSet, set.Name, &set.Spec.Template)
		if template := templateOf(set, claim.Name); template != nil {
			if name := claim.Name[len(template.Name)+1:]; view.Object[*v1.Pod](p.Cluster, claim.Namespace, name) == nil {
				pods = append(pods, p.Cluster.Workload(view.KindStatefulSet, set.Namespace, set.Name).PodFromTemplate(name))
			}
		}
	}
	for _, deployment := range view.InNamespace[*appsv1.Deployment](p.Cluster, claim.Namespace) {
		add(view.KindDeployment, deployment.Name, &deployment.Spec.Template)
	}
	for _, job := range view.InNamespace[*batchv1.Job](p.Cluster, claim.Namespace) {
		if ptr.Deref(job.Spec.Suspend, false) {
			add(view.KindJob, job.Name, &job.Spec.Template)
		}
	}
	for _, cron := range view.InNamespace[*batchv1.CronJob](p.Cluster, claim.Namespace) {
		add("cronjob", cron.Name, &cron.Spec.JobTemplate.Spec.Template)
	}
	return pods
}

func podOf(template *v1.PodTemplateSpec, namespace, name string) *v1.Pod {
	template = template.DeepCopy()
	return &v1.Pod{
		ObjectMeta: metav1.ObjectMeta{Namespace: namespace, Name: name, Labels: template.Labels, Annotations: template.Annotations},
		Spec:       template.Spec,
	}
}
