package diagnose

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	"k8s.io/apimachinery/pkg/types"
	resourcehelper "k8s.io/component-helpers/resource"

	"github.com/csi-zonekeeper/csi-zonekeeper/cmd/kubectl-zonekeeper/internal/cluster"
	"github.com/csi-zonekeeper/csi-zonekeeper/topology"
)

// refusalLines has a line for each group of nodes that refuse a pod alike, those nearest to taking it first.
func refusalLines(c *Cluster, pod *topology.Pod, refusals []refusal) []string {
	const mostGroups = 10
	var groups [][]refusal
	positions := map[string]int{}
	for _, r := range byEffort(refusals) {
		key := fmt.Sprint(r.obstacles)
		if _, seen := positions[key]; !seen {
			positions[key] = len(groups)
			groups = append(groups, nil)
		}
		groups[positions[key]] = append(groups[positions[key]], r)
	}
	var lines []string
	for i, group := range groups {
		if i == mostGroups {
			return append(lines, "(and "+count(len(slices.Concat(groups[i:]...)), "more node")+")")
		}
		nodes := make([]*topology.Node, len(group))
		for j, r := range group {
			nodes[j] = r.node
		}
		reasons := each(group[0].obstacles, func(o topology.Obstacle) string { return obstacleText(c, pod, nodes, o) })
		lines = append(lines, list(each(nodes, nodeName))+": "+strings.Join(reasons, "; "))
	}
	return lines
}

// byEffort orders nodes by how much must change before they take the pod.
func byEffort(refusals []refusal) []refusal {
	effort := func(r refusal) int {
		sum := 0
		for _, obstacle := range r.obstacles {
			switch {
			case obstacle.Cause == topology.NodeCordoned, isFence(obstacle):
				sum++
			case obstacle.Cause == topology.NodeNotReady:
				sum += 10
			default:
				sum += 2
			}
		}
		return sum
	}
	return slices.SortedStableFunc(slices.Values(refusals), func(a, b refusal) int { return cmp.Compare(effort(a), effort(b)) })
}

func isFence(o topology.Obstacle) bool {
	return o.Cause == topology.Untolerated && strings.HasPrefix(o.Subject, v1.TaintNodeOutOfService)
}

// obstacleText words an obstacle that some nodes share.
func obstacleText(c *Cluster, pod *topology.Pod, nodes []*topology.Node, o topology.Obstacle) string {
	spec := &c.PodObject(pod).Spec
	switch o.Cause {
	case topology.NodeNotReady:
		if len(nodes) == 1 {
			return outageText(c, nodes[0])
		}
		return "not Ready"
	case topology.Untolerated:
		return "taint " + o.Subject + nearMiss(pod, taintOf(nodes[0], o))
	case topology.NodeSelector:
		return "nodeSelector asks for " + list(unmetLabels(spec.NodeSelector, nodes))
	case topology.NodeAffinity:
		return "node affinity asks for " + selectorText(requiredAffinity(spec))
	case topology.ClassForbids:
		return "outside the allowedTopologies of class " + o.Subject
	case topology.DriverMissing:
		return "driver " + o.Subject + " is not registered"
	case topology.Insufficient:
		return shortage(c, pod, nodes, v1.ResourceName(o.Subject))
	case topology.HostPortTaken:
		return "its host port is taken by pod " + o.Subject
	case topology.AttachLimit:
		return "at the attach limit of " + o.Subject
	case topology.PodAffinity:
		return "pod affinity finds no matching pod in the same " + o.Subject
	case topology.PodAntiAffinity:
		return "pod anti-affinity with " + o.Subject
	case topology.Skew:
		if _, labelled := nodes[0].Labels[o.Subject]; !labelled {
			return "lacks the label " + o.Subject + " of its topology spread constraint"
		}
		return "topology spread over " + o.Subject + " would pass its maxSkew"
	default:
		return o.String()
	}
}

func taintOf(node *topology.Node, o topology.Obstacle) v1.Taint {
	return node.Taints[slices.IndexFunc(node.Taints, func(t v1.Taint) bool { return t.ToString() == o.Subject })]
}

// nearMiss points out a toleration that was probably meant for the taint.
func nearMiss(pod *topology.Pod, taint v1.Taint) string {
	for _, t := range pod.Tolerations {
		anyEffect := t
		anyEffect.Effect = ""
		switch {
		case t.Key == "" || !strings.EqualFold(t.Key, taint.Key):
		case t.Key != taint.Key:
			return fmt.Sprintf(" (the pod tolerates %s: the key differs)", t.Key)
		case matches(anyEffect, taint):
			return fmt.Sprintf(" (the pod tolerates it for %s: the effect differs)", t.Effect)
		default:
			return fmt.Sprintf(" (the pod tolerates %s=%s: the value differs)", t.Key, t.Value)
		}
	}
	return ""
}

func unmetLabels(selector map[string]string, nodes []*topology.Node) []string {
	var unmet []string
	for _, key := range sortedKeys(selector) {
		var have []string
		for _, node := range nodes {
			if value, found := node.Labels[key]; !found {
				have = append(have, "no such label")
			} else if value != selector[key] {
				have = append(have, value)
			}
		}
		if len(have) > 0 {
			unmet = append(unmet, fmt.Sprintf("%s=%s (here: %s)", key, selector[key], list(distinct(have))))
		}
	}
	return unmet
}

func shortage(c *Cluster, pod *topology.Pod, nodes []*topology.Node, name v1.ResourceName) string {
	if name == v1.ResourcePods {
		return "at its limit of pods"
	}
	request := func(p *topology.Pod) resource.Quantity {
		return resourcehelper.PodRequests(c.PodObject(p), resourcehelper.PodResourcesOptions{})[name]
	}
	wanted := request(pod)
	text := fmt.Sprintf("too little %s (the pod requests %s", name, &wanted)
	// The sum takes long for many nodes, and one figure says little about them.
	if len(nodes) > 3 {
		return text + ")"
	}
	var most resource.Quantity
	for _, node := range nodes {
		free := c.NodeObject(node.Name).Status.Allocatable[name].DeepCopy()
		for _, other := range c.PodsOn(node.Name) {
			if !other.Finished && other != pod {
				free.Sub(request(other))
			}
		}
		if free.Cmp(most) > 0 {
			most = free
		}
	}
	return fmt.Sprintf("%s, and at most %s is free)", text, &most)
}

func podNamed(c *Cluster, o topology.Obstacle) *topology.Pod {
	if o.Cause != topology.PodAntiAffinity {
		return nil
	}
	namespace, name, _ := strings.Cut(o.Subject, "/")
	return c.Pod(types.NamespacedName{Namespace: namespace, Name: name})
}

// remedies returns a few ways to make a node take the pod, the least work first.
func remedies(c *Cluster, pod *topology.Pod, refusals []refusal) []Fix {
	const most = 3
	var (
		fixes []Fix
		tried []string
	)
	for _, r := range byEffort(refusals) {
		kind := strings.Join(each(r.obstacles, func(o topology.Obstacle) string { return string(o.Cause) }), ",")
		if len(fixes) == most || slices.Contains(tried, kind) || !r.node.Ready && len(fixes) > 0 {
			continue
		}
		tried = append(tried, kind)
		fixes = append(fixes, remedyFor(c, pod, r))
	}
	add := "Add a node that suits the pod"
	if volume := c.NarrowestVolume(pod); volume != nil && len(cluster.LocalTo(volume)) > 0 {
		return fixes
	} else if volume != nil {
		add += ", " + placeOf(c, volume)
	}
	return append(fixes, Fix{{Text: add + "."}})
}

// remedyFor clears every obstacle of one node: first on the node, and then in the pod.
func remedyFor(c *Cluster, pod *topology.Pod, r refusal) Fix {
	var (
		fix     Fix
		taints  []v1.Taint
		changes []string
	)
	name := r.node.Name
	for _, o := range r.obstacles {
		switch o.Cause {
		case topology.NodeNotReady:
			fix = append(fix, Step{Text: "Bring " + name + " back."})
		case topology.NodeCordoned:
			fix = append(fix, Step{"Uncordon " + name + ", if its maintenance is over.", c.kubectl("uncordon %s", name)})
		case topology.DriverMissing:
			fix = append(fix, findNodePlugin(c, o.Subject, name))
		case topology.Untolerated:
			switch taint := taintOf(r.node, o); {
			case isFence(o):
				fix = append(fix, unfenceStep(c, name))
			case reportsTrouble(taint):
				fix = append(fix, Step{"Deal with what taint " + taint.Key + " reports of " + name + ". Do not tolerate it.",
					c.on("describe", nodeRef(name), "")})
			default:
				taints = append(taints, taint)
			}
		default:
			changes = append(changes, change(o, name))
		}
	}
	fix = slices.Compact(fix)
	switch {
	case len(changes) > 0 && len(taints) > 0:
		return append(fix, editByHand(c, pod, capital(list(distinct(changes)))+", and tolerate "+taints[0].ToString()+".")...)
	case len(changes) > 0:
		return append(fix, editByHand(c, pod, capital(list(distinct(changes)))+".")...)
	case len(taints) > 0:
		return append(fix, tolerate(c, pod, name, taints)...)
	}
	return fix
}

// reportsTrouble recognises the taints by which Kubernetes and autoscalers say that a node is unfit or leaving.
func reportsTrouble(taint v1.Taint) bool {
	return strings.HasPrefix(taint.Key, "node.kubernetes.io/") || strings.HasPrefix(taint.Key, "node.cloudprovider.kubernetes.io/") ||
		strings.HasSuffix(taint.Key, "not-ready") || taint.Key == "ToBeDeletedByClusterAutoscaler" || strings.HasPrefix(taint.Key, "karpenter.sh/")
}

func change(o topology.Obstacle, node string) string {
	switch o.Cause {
	case topology.NodeSelector:
		return "make the pod's nodeSelector admit " + node
	case topology.NodeAffinity:
		return "make the pod's node affinity admit " + node
	case topology.Insufficient:
		if o.Subject == string(v1.ResourcePods) {
			return "move a pod off " + node + " or raise this one's priority"
		}
		return "request less " + o.Subject + " or free some on " + node
	case topology.AttachLimit:
		return "move a pod with disks off " + node + " or use fewer disks"
	case topology.HostPortTaken:
		return "use another host port"
	case topology.PodAffinity:
		return "start the pod that it must be near, or make that affinity a preference"
	case topology.PodAntiAffinity:
		return "move " + o.Subject + " or make the anti-affinity a preference"
	case topology.Skew:
		return "relax the topology spread constraint, with whenUnsatisfiable: ScheduleAnyway"
	default:
		return "use a class that allows the zone of " + node
	}
}

func tolerate(c *Cluster, pod *topology.Pod, node string, taints []v1.Taint) Fix {
	w := c.WorkloadOf(pod)
	tolerations := slices.Clone(pod.Tolerations)
	if w.Template != nil {
		tolerations = slices.Clone(w.Template.Spec.Tolerations)
	}
	for _, taint := range taints {
		tolerations = append(tolerations, v1.Toleration{Key: taint.Key, Operator: v1.TolerationOpEqual, Value: taint.Value, Effect: taint.Effect})
	}
	text := fmt.Sprintf("If %s is meant for it, let %s tolerate %s.", node, w, list(each(taints, func(t v1.Taint) string { return t.ToString() })))
	if w.Bare() {
		return Fix{{text, c.patch(workloadRef(w), "spec.tolerations", tolerations)}} // Tolerations can be added to a pod.
	}
	return thenReplace(c, pod, editTemplate(c, w, text, "spec.tolerations", tolerations))
}
