package diagnose

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/csi-zonekeeper/csi-zonekeeper/cmd/kubectl-zonekeeper/internal/inventory"
	"github.com/csi-zonekeeper/csi-zonekeeper/topology"
	"github.com/csi-zonekeeper/csi-zonekeeper/topology/evacuation"
)

const kindClaim = "pvc"

// Target is something that can be explained.
type Target struct{ kind, name string }

// ParseTarget reads POD, KIND/NAME, or KIND and NAME, with kubectl's names for the kinds.
func ParseTarget(args ...string) (Target, error) {
	kind, name, found := strings.Cut(strings.Join(args, "/"), "/")
	if !found {
		kind, name = kindPod, kind
	}
	switch strings.TrimSuffix(strings.ToLower(kind), ".apps") {
	case "po", "pod", "pods":
		kind = kindPod
	case "pvc", "pvcs", "persistentvolumeclaim", "persistentvolumeclaims":
		kind = kindClaim
	case "sts", "statefulset", "statefulsets":
		kind = kindStatefulSet
	case "deploy", "deployment", "deployments":
		kind = kindDeployment
	default:
		return Target{}, fmt.Errorf("cannot explain a %q: give POD, pvc/NAME, sts/NAME or deploy/NAME, or use plan for a node", kind)
	}
	if name == "" || strings.Contains(name, "/") {
		return Target{}, fmt.Errorf("%q is not one name: give POD, pvc/NAME, sts/NAME or deploy/NAME", name)
	}
	return Target{kind, name}, nil
}

// Explanation says why something does not run.
type Explanation struct {
	Subject   string `json:"subject"`
	Namespace string `json:"namespace"`
	// Outlook is the worst of the findings'.
	Outlook Outlook `json:"outlook"`
	// WaitSeconds is set where timers decide every finding.
	WaitSeconds int `json:"waitSeconds,omitempty"`
	// Status has a line for each pod or claim.
	Status []string `json:"status"`
	// Findings are what holds it up now, and Risks what would at the next failure.
	Findings   []Finding `json:"findings"`
	Risks      []Finding `json:"risks"`
	NotChecked []Gap     `json:"notChecked"`
}

// Explain diagnoses a target. With no namespace, it takes the only one that has the target.
func (c *Cluster) Explain(target Target, namespace string) (Explanation, error) {
	about, err := c.find(target, namespace)
	if err != nil {
		return Explanation{}, err
	}
	e := Explanation{Subject: about.String(), Namespace: about.namespace, Outlook: Healthy, Status: []string{}}
	key := types.NamespacedName{Namespace: about.namespace, Name: about.name}
	var pods []*topology.Pod
	switch about.kind {
	case kindPod:
		pods = []*topology.Pod{c.snapshot.Pod(key)}
	case kindClaim:
		pods = c.explainClaim(&e, c.snapshot.Claim(key))
	default:
		w := c.workloads[about]
		pods, e.Findings = current(w.pods), c.missingPods(w)
		if w.template != nil {
			e.Status = append(e.Status, fmt.Sprintf("%s asks for %s.", w, count(w.replicas(), "pod")))
		}
	}
	for _, pod := range pods {
		c.needStorageOf(pod)
		blockers := c.blockers(pod)
		e.Status, e.Findings = append(e.Status, c.status(pod)), append(e.Findings, blockers...)
		if said := condition(c.pods[pod.Key()], v1.PodScheduled).Message; len(blockers) == 0 && pod.Node == "" && said != "" {
			e.Status = append(e.Status, "The scheduler last said "+excerpt(said)+".")
		}
	}
	if about.kind != kindPod {
		e.Findings = slices.DeleteFunc(e.Findings, func(f Finding) bool { return f.Severity == Note && f.Outlook == Stuck })
	}
	e.Findings = merge(e.Findings)
	e.Risks = c.risksOf(pods, e.Findings)
	e.NotChecked = c.gaps()
	e.judge()
	return e, nil
}

// current leaves out the finished pods that a controller keeps as a record.
func current(pods []*topology.Pod) []*topology.Pod {
	return slices.DeleteFunc(sortedPods(pods), func(p *topology.Pod) bool { return p.Finished && !p.Terminating })
}

func (e *Explanation) judge() {
	timed := true
	for _, f := range e.Findings {
		e.Outlook = e.Outlook.worse(f.Outlook)
		e.WaitSeconds, timed = max(e.WaitSeconds, f.WaitSeconds), timed && f.WaitSeconds > 0
	}
	if Blind(e.NotChecked) {
		e.Outlook = e.Outlook.worse(Unknown)
	}
	if !timed || e.Outlook != Waiting {
		e.WaitSeconds = 0
	}
}

func (c *Cluster) find(target Target, namespace string) (ref, error) {
	var elsewhere []string
	kind := map[string]inventory.Kind{
		kindPod: inventory.Pod, kindClaim: inventory.Claim, kindStatefulSet: inventory.StatefulSet, kindDeployment: inventory.Deployment,
	}[target.kind]
	for _, r := range c.all(target.kind) {
		if r.name == target.name {
			if r.namespace == namespace {
				return r, nil
			}
			elsewhere = append(elsewhere, r.namespace)
		}
	}
	slices.Sort(elsewhere)
	what := target.kind + "/" + target.name
	switch why, missing := c.inventory.Missing[kind]; {
	case len(elsewhere) == 1 && namespace == "":
		return ref{target.kind, elsewhere[0], target.name}, nil
	case len(elsewhere) > 0 && namespace == "":
		return ref{}, fmt.Errorf("%s is in namespaces %s: choose one with -n", what, list(elsewhere))
	case len(elsewhere) > 0:
		return ref{}, fmt.Errorf("%s is not in namespace %s, but in %s: choose with -n", what, namespace, list(elsewhere))
	case missing:
		return ref{}, fmt.Errorf("cannot find %s, as no %s are known: %s", what, plural(kind), why)
	}
	for _, other := range []string{kindStatefulSet, kindDeployment, kindClaim} {
		for _, r := range c.all(other) {
			// A StatefulSet may not have made the pod yet.
			ordinal := other == kindStatefulSet && strings.TrimRight(target.name, "0123456789") == r.name+"-"
			if (r.name == target.name || ordinal) && cmp.Or(namespace, r.namespace) == r.namespace {
				return ref{}, fmt.Errorf("%s not found: did you mean %s?", what, r)
			}
		}
	}
	return ref{}, fmt.Errorf("%s not found in %s", what, cmp.Or(prefixed("namespace ", namespace), "any namespace"))
}

func prefixed(prefix, text string) string {
	if text == "" {
		return ""
	}
	return prefix + text
}

func (c *Cluster) all(kind string) []ref {
	var refs []ref
	switch kind {
	case kindPod:
		for key := range c.pods {
			refs = append(refs, ref{kind, key.Namespace, key.Name})
		}
	case kindClaim:
		for claim := range c.snapshot.Claims() {
			refs = append(refs, claimRef(claim))
		}
	default:
		for r := range c.workloads {
			if r.kind == kind {
				refs = append(refs, r)
			}
		}
	}
	return refs
}

// explainClaim adds what concerns the claim alone, and returns its pods.
func (c *Cluster) explainClaim(e *Explanation, claim *topology.Claim) []*topology.Pod {
	pods := current(c.snapshot.PodsUsing(claim))
	volume := c.snapshot.Volume(claim.Volume)
	status := "Claim " + claim.Name + " is " + cmp.Or(string(c.claims[claim.Key()].Status.Phase), "not bound")
	if volume != nil {
		status += ": PV " + volume.Name + prefixed(", ", c.place(volume))
	}
	e.Status = append(e.Status, status+".")
	if len(pods) > 0 || !c.needIn(inventory.Pod, claim.Namespace) && volume != nil {
		return pods
	}
	e.Status = append(e.Status, "No pod uses it.")
	e.Findings = c.unbound(claim, nil)
	switch {
	case claim.Volume == "" && len(e.Findings) == 0 && c.inventory.Has(inventory.Class):
		e.Findings = []Finding{c.awaitsConsumer(claim)}
	case volume != nil && c.need(inventory.Node):
		for _, attachment := range sortedAttachments(c.snapshot.AttachmentsOf(volume.Disk)) {
			e.Findings = append(e.Findings, c.unwanted(attachment, disk{volume.Disk, volume})...)
		}
		if f, found := c.unreachable(volume); found {
			e.Findings = append(e.Findings, f)
		}
	}
	return nil
}

func (c *Cluster) awaitsConsumer(claim *topology.Claim) Finding {
	f := claimRef(claim).finding(ClaimPending, Note,
		fmt.Sprintf("Class %s binds WaitForFirstConsumer, so claim %s gets its disk when a pod uses it. That is normal.",
			claim.Class, claim.Name))
	f.Outlook = Waiting
	return f
}

func (c *Cluster) status(pod *topology.Pod) string {
	phase := cmp.Or(string(c.pods[pod.Key()].Status.Phase), "Pending")
	if pod.Terminating {
		phase = "Terminating"
	}
	if pod.Node == "" {
		return fmt.Sprintf("Pod %s is %s, with no node.", pod.Name, phase)
	}
	if node := c.snapshot.Node(pod.Node); node != nil && !node.Ready && !pod.Terminating {
		phase = "shown as " + phase
	}
	return fmt.Sprintf("Pod %s is %s on %s.", pod.Name, phase, c.located(pod.Node))
}

func (c *Cluster) risksOf(pods []*topology.Pod, findings []Finding) []Finding {
	var risks []Finding
	seen := map[*workload]bool{}
	for _, pod := range pods {
		if w := c.workloadOf(pod); !seen[w] {
			seen[w] = true
			risks = append(risks, c.workloadRisks(w)...)
		}
		node := c.snapshot.Node(pod.Node)
		if node == nil || !node.Ready || !ready(c.pods[pod.Key()]) {
			continue
		}
		risks = append(risks, c.spareRisks(node, []*topology.Pod{pod})...)
		if evacuation.Tainted(node) {
			risks = append(risks, c.fenceLeftOn(node))
		}
		for _, volume := range c.volumesOf(pod) {
			risks = append(risks, c.volumeRisks(volume)...)
		}
	}
	return withoutEchoes(merge(risks), findings)
}
