package provision

import (
	"context"
	"errors"
	"time"

	"github.com/container-storage-interface/spec/lib/go/csi"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"
	"k8s.io/klog/v2"

	"github.com/csi-zonekeeper/csi-zonekeeper/sidecar/cluster"
	"github.com/csi-zonekeeper/csi-zonekeeper/sidecar/observe"
	"github.com/csi-zonekeeper/csi-zonekeeper/sidecar/proxy"
	"github.com/csi-zonekeeper/csi-zonekeeper/topology"
	"github.com/csi-zonekeeper/csi-zonekeeper/topology/placement"
	"github.com/csi-zonekeeper/csi-zonekeeper/topology/policy"
)

// startUpWait is how long a create waits for the cache before it reads its claim and class live.
const startUpWait = time.Second

// result is the result label of zonekeeper_placements_total.
type result string

const (
	resultPinned      result = "pinned"
	resultForwarded   result = "forwarded"
	resultHeld        result = "held"
	resultRejected    result = "rejected"
	resultRescheduled result = "rescheduled"
	resultUnavailable result = "unavailable"
)

func resultOf(verdict placement.Verdict) result {
	switch verdict {
	case placement.Pin:
		return resultPinned
	case placement.WaitForPod, placement.NoZone:
		return resultHeld
	case placement.Reject:
		return resultRejected
	case placement.Reschedule:
		return resultRescheduled
	default:
		return resultForwarded
	}
}

// call is one CreateVolume on its way through the hook.
type call struct {
	request *csi.CreateVolumeRequest
	// claim is nil if there is none, or it could not be looked up.
	claim  *topology.Claim
	mode   policy.Placement
	result result
	// attempt is set once the call is to be forwarded, with requirement as its topology.
	attempt     *attempt
	requirement *csi.TopologyRequirement
	// expected is where the disk should be, or nil.
	expected *placement.Decision
}

// CreateVolume is the proxy's hook.
func (p *Provisioner) CreateVolume(ctx context.Context, request *csi.CreateVolumeRequest, forward proxy.Create) error {
	c := &call{request: request, result: resultForwarded}
	err := p.prepare(ctx, c)
	p.config.Metrics.Placements.WithLabelValues(string(c.mode), string(c.result)).Inc()
	if err != nil {
		return err
	}

	request.AccessibilityRequirements = c.requirement
	var reported []topology.Term
	err = status.Error(codes.Unavailable, "the call did not return")
	defer func() { p.finish(ctx, c.attempt, c.claim, reported, err) }()
	reply, err := forward(ctx, request)
	if err == nil {
		reported = placement.Terms(reply.GetVolume().GetAccessibleTopology())
		p.checkReply(c, reported)
	}
	return err
}

// prepare either sets the call's attempt or returns the status to refuse it with.
func (p *Provisioner) prepare(ctx context.Context, c *call) error {
	// Until the class is found, the request's parameters stand in for it.
	class := &topology.Class{Name: "of this claim", Parameters: c.request.GetParameters()}
	state := p.settled(ctx, startUpWait)
	found, err := p.find(ctx, c)
	if found != nil {
		class = found
	}
	classPolicy, badClass := policy.Of(class, p.config.DefaultPlacement)
	c.mode = p.config.mode(classPolicy)
	request := placement.Request{
		Claim:            c.claim,
		Class:            class,
		DefaultPlacement: p.config.DefaultPlacement,
		Preferred:        placement.Terms(c.request.GetAccessibilityRequirements().GetPreferred()),
	}

	switch {
	case p.repeat(c):
		return nil
	case err != nil && (c.mode == policy.PlacementPin || p.anyClassPinsByAnnotation()):
		return c.unavailable(err)
	case badClass != nil && !p.config.DryRun:
		return p.refuseClass(c, request, badClass)
	case err == nil && c.claim == nil:
		return p.withoutClaim(c)
	case found == nil || !p.config.Topology:
		p.pass(c)
		return nil
	case c.mode != policy.PlacementPin && !p.resumes(c):
		if c.mode == policy.PlacementAudit && state.Synced {
			p.audit(ctx, c, request)
		}
		p.pass(c)
		return nil
	}
	if err := p.settled(ctx, apiTimeout).Err(); err != nil {
		return c.unavailable(err)
	}
	return p.pin(ctx, c, request)
}

func (p *Provisioner) settled(ctx context.Context, patience time.Duration) cluster.State {
	ctx, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	return p.config.Cluster.Settled(ctx)
}

// find sets the call's claim, and returns its class. Both are nil if there is no such claim.
func (p *Provisioner) find(ctx context.Context, c *call) (*topology.Class, error) {
	claim, err := p.findClaim(ctx, c.request)
	if claim == nil || err != nil {
		return nil, err
	}
	c.claim = claim
	return p.findClass(ctx, claim, c.request.GetParameters())
}

// repeat sends a retry where its unfinished predecessor went, whatever has become of the claim or the policy. A retry
// in another zone makes a second disk. It leaves alone what we have never had a hand in.
func (p *Provisioner) repeat(c *call) bool {
	p.lock.Lock()
	defer p.lock.Unlock()
	a := p.attempts[c.request.GetName()]
	if !a.open() || (a.pinned == nil && c.mode != policy.PlacementPin) {
		return false
	}
	if a.pinned != nil {
		c.result = resultPinned
	}
	p.send(c, a.requirement, a.pinned)
	return true
}

// resumes reports whether a class that no longer pins has a claim that an earlier process pinned, with no known outcome.
func (p *Provisioner) resumes(c *call) bool {
	p.lock.Lock()
	defer p.lock.Unlock()
	return !p.config.DryRun && p.inherited(c)
}

// inherited reports whether the claim's record is from another process, and untried by this one. It needs the lock held.
func (p *Provisioner) inherited(c *call) bool {
	if c.claim == nil {
		return false
	}
	_, recorded := placement.RecordedZone(c.claim)
	state := p.claims[c.claim.UID]
	return recorded && p.attempts[c.request.GetName()] == nil && (state == nil || !state.clean)
}

// anyClassPinsByAnnotation reports whether a request may be under pin although its parameters do not say so.
func (p *Provisioner) anyClassPinsByAnnotation() (found bool) {
	p.config.Cluster.View(func(snapshot *topology.Snapshot) {
		for class := range snapshot.Classes() {
			_, annotated := class.Annotations[policy.PlacementKey]
			found = found || (annotated && class.Driver == p.config.Driver && p.config.modeOf(class) == policy.PlacementPin)
		}
	})
	return found
}

// send readies the call for the driver. It needs the lock held.
func (p *Provisioner) send(c *call, requirement *csi.TopologyRequirement, pinned *placement.Decision) {
	c.attempt, c.requirement = p.begin(c.request.GetName(), c.claim, requirement, pinned), requirement
	if pinned != nil {
		c.expected = pinned
	}
}

// pass readies the call to go as it came.
func (p *Provisioner) pass(c *call) {
	p.lock.Lock()
	defer p.lock.Unlock()
	p.send(c, c.request.GetAccessibilityRequirements(), nil)
}

// withoutClaim lets a call pass, since it may be the provisioner finishing a create so that it can delete the disk. But
// deleting a held claim also sets off a call, and nobody wants that disk.
func (p *Provisioner) withoutClaim(c *call) error {
	p.lock.Lock()
	defer p.lock.Unlock()
	if _, onlyHeld := p.unsent[c.request.GetName()]; onlyHeld {
		c.result = resultHeld
		return status.Error(codes.FailedPrecondition, "csi-zonekeeper: the claim was deleted while it was held")
	}
	p.send(c, c.request.GetAccessibilityRequirements(), nil)
	return nil
}

func (c *call) unavailable(cause error) error {
	c.result = resultUnavailable
	return status.Errorf(codes.Unavailable, "csi-zonekeeper needs the Kubernetes API to pin this disk: %v", cause)
}

func (p *Provisioner) refuseClass(c *call, request placement.Request, problem error) error {
	p.lock.Lock()
	defer p.lock.Unlock()
	return p.refuse(c, request, placement.Decision{Verdict: placement.Reject, Why: problem.Error() + ". Correct the class"})
}

func (p *Provisioner) pin(ctx context.Context, c *call, request placement.Request) error {
	var refusal error
	err := p.settle(ctx, request, true, func(decision placement.Decision, request placement.Request) {
		if c.mode != policy.PlacementPin && decision.Verdict != placement.Pin {
			decision.Verdict = placement.Forward // The record that brought it here was of no use.
		}
		c.claim, c.result = request.Claim, resultOf(decision.Verdict)
		switch original := c.request.GetAccessibilityRequirements(); decision.Verdict {
		case placement.Pin:
			p.send(c, decision.Narrow(original), &decision)
		case placement.Forward:
			p.send(c, original, nil)
		default:
			refusal = p.refuse(c, request, decision)
		}
	})
	switch {
	case errors.Is(err, errClaimGone):
		return p.withoutClaim(c)
	case err != nil:
		return c.unavailable(err)
	}
	return refusal
}

// refuse answers for a call that is not forwarded. It needs the lock held.
func (p *Provisioner) refuse(c *call, request placement.Request, decision placement.Decision) error {
	c.result = resultOf(decision.Verdict)
	// FailedPrecondition alone neither silences the claim for minutes, nor outlives it, nor takes its node away.
	code := codes.FailedPrecondition
	// A class can break after an earlier process has forwarded the claim. No other refusal can follow a usable record.
	if a := p.attempts[c.request.GetName()]; (a != nil && a.diskMayExist) || (decision.Verdict == placement.Reject && p.inherited(c)) {
		code = codes.Unavailable
	} else if decision.Verdict == placement.Reschedule {
		return status.Errorf(codes.ResourceExhausted, "csi-zonekeeper: %s", decision.Why)
	}
	if c.claim != nil {
		if code == codes.FailedPrecondition {
			p.unsent[c.request.GetName()] = time.Now()
		}
		p.hold(request, c.request.GetParameters(), decision)
		p.recheckSoon() // What it waits for may have come since the decision.
	}
	return status.Errorf(code, "csi-zonekeeper: %s", decision.Why)
}

// audit reports what pin would do with a call.
func (p *Provisioner) audit(ctx context.Context, c *call, request placement.Request) {
	var err error
	if request.SnapshotSources, err = p.snapshotSources(ctx, request); err != nil {
		klog.FromContext(ctx).Error(err, "Cannot audit a create", "claim", c.claim.Key())
		return
	}
	p.lock.Lock()
	defer p.lock.Unlock()
	decision, claim := p.decide(request)
	prefix, original := p.config.auditPrefix(), c.request.GetAccessibilityRequirements()
	switch decision.Verdict {
	case placement.Forward:
		return
	case placement.Pin:
		c.expected = &decision
		if proto.Equal(decision.Narrow(original), original) {
			return
		}
		p.config.Events.Emit(claim, observe.ZonePinned, "%s: not pinned, but pin would choose %s: %s", prefix, decision.Place(), decision.Why)
	default:
		p.config.Events.Emit(claim, reasonOf(decision.Verdict), "%s: forwarded, but pin would stop the claim: %s", prefix, decision.Why)
	}
	c.result = resultOf(decision.Verdict)
}

// checkReply reports a disk that the pod cannot reach. It stays: it may be an adopted disk, full of data.
func (p *Provisioner) checkReply(c *call, reported []topology.Term) {
	if c.expected == nil {
		return
	}
	var reaches bool
	p.config.Cluster.View(func(snapshot *topology.Snapshot) {
		reaches = placement.Reaches(policy.ProfileOf(p.config.Driver).Zones(snapshot), reported, c.expected.Zone)
	})
	if reaches {
		return
	}
	p.config.Metrics.ZoneMismatches.WithLabelValues("create").Inc()
	if c.claim == nil {
		return
	}
	advice := "Look for a class parameter or a source that overrides the zone"
	if c.mode != policy.PlacementPin {
		advice = "Set " + policy.PlacementKey + "=pin on the class"
	}
	p.config.Events.Emit(c.claim, observe.ZoneMismatch,
		"The disk was needed in %s, but the driver made it at %s. It is kept. %s, and re-create the claim if its pod cannot run there",
		c.expected.Place(), placement.Describe(reported), advice)
}
