package provision

import (
	"context"
	"errors"
	"slices"
	"time"

	"k8s.io/apimachinery/pkg/types"
	"k8s.io/klog/v2"

	"github.com/csi-zonekeeper/csi-zonekeeper/sidecar/observe"
	"github.com/csi-zonekeeper/csi-zonekeeper/topology"
	"github.com/csi-zonekeeper/csi-zonekeeper/topology/placement"
	"github.com/csi-zonekeeper/csi-zonekeeper/topology/policy"
)

const (
	// wokenAnnotation wakes a held claim that is to get no record. Any change to a claim ends the provisioner's backoff.
	wokenAnnotation = topology.KeyPrefix + "woken-at"
	// recheckPause keeps a busy cluster from having its held claims decided again without a break.
	recheckPause = 250 * time.Millisecond
)

// heldClaim is a claim that was refused, with what it takes to decide again with no call at hand.
type heldClaim struct {
	claim      *topology.Claim
	preferred  []topology.Term
	parameters map[string]string
	// sources spares the API: a held claim may be decided again several times a second.
	sources  map[types.NamespacedName]string
	classUID types.UID
	verdict  placement.Verdict
	why      string
	said     time.Time
}

func reasonOf(verdict placement.Verdict) observe.Reason {
	if verdict == placement.WaitForPod {
		return observe.WaitingForPod
	}
	return observe.NoEligibleZone
}

// hold remembers a refused claim, and says why whenever that changes. It needs the lock held.
func (p *Provisioner) hold(request placement.Request, parameters map[string]string, decision placement.Decision) {
	const sayAgain = 30 * time.Minute // Events expire after an hour.
	state := p.state(request.Claim.UID)
	held := &heldClaim{
		claim: request.Claim, preferred: request.Preferred, parameters: parameters, sources: request.SnapshotSources, classUID: request.Class.UID,
		verdict: decision.Verdict, why: decision.Why, said: time.Now(),
	}
	if before := state.held; before != nil && before.why == held.why && time.Since(before.said) < sayAgain {
		held.said = before.said
	} else {
		p.config.Events.Emit(request.Claim, reasonOf(decision.Verdict), "Holding the claim: %s", decision.Why)
	}
	state.held = held
}

// release needs the lock held.
func (p *Provisioner) release(uid types.UID) {
	if state := p.claims[uid]; state != nil && state.held != nil {
		state.held = nil
		p.recheckSoon() // For the gauges, and for the claims that waited for this one.
	}
}

// heldClaims returns the held claims, oldest first, and sets the gauges.
func (p *Provisioner) heldClaims() []*heldClaim {
	p.lock.Lock()
	defer p.lock.Unlock()
	var all []*heldClaim
	for _, state := range p.claims {
		if state.held != nil {
			all = append(all, state.held)
		}
	}
	slices.SortFunc(all, func(a, b *heldClaim) int { return a.claim.Created.Compare(b.claim.Created) })

	for _, reason := range []observe.Reason{observe.WaitingForPod, observe.NoEligibleZone} {
		these := slices.DeleteFunc(slices.Clone(all), func(h *heldClaim) bool { return reasonOf(h.verdict) != reason })
		p.config.Metrics.HeldClaims.WithLabelValues(string(reason)).Set(float64(len(these)))
		if len(these) == 0 {
			p.config.Metrics.HeldSince.DeleteLabelValues(string(reason))
		} else {
			p.config.Metrics.HeldSince.WithLabelValues(string(reason)).Set(float64(these[0].claim.Created.Unix()))
		}
	}
	return all
}

// wakeHeld decides again for every held claim. Writing a record is what wakes one.
func (p *Provisioner) wakeHeld(ctx context.Context) {
	all := p.heldClaims()
	if len(all) == 0 {
		return
	}
	for _, held := range all {
		err := p.config.Cluster.State().Err()
		if err == nil {
			err = p.wake(ctx, held)
		}
		if errors.Is(err, errClaimGone) {
			p.drop(held)
		} else if err != nil {
			klog.FromContext(ctx).V(2).Info("Cannot wake a held claim yet", "claim", held.claim.Key(), "err", err)
			time.AfterFunc(time.Second, p.recheckSoon)
		}
	}
	select {
	case <-ctx.Done():
	case <-time.After(recheckPause):
	}
}

func (p *Provisioner) drop(held *heldClaim) {
	p.lock.Lock()
	defer p.lock.Unlock()
	p.release(held.claim.UID)
}

func (p *Provisioner) wake(ctx context.Context, held *heldClaim) error {
	var (
		claim *topology.Claim
		class *topology.Class
	)
	p.config.Cluster.View(func(snapshot *topology.Snapshot) {
		claim, class = snapshot.ClaimByUID(held.claim.UID), snapshot.Class(held.claim.Class)
	})
	switch {
	case claim == nil:
		return p.refresh(ctx, held.claim) // It may also be that the cache has not seen it yet.
	case claim.Volume != "":
		return errClaimGone
	case class == nil:
		return nil
	case class.UID != held.classUID:
		return p.nudge(ctx, held, claim) // The request that we remember came from another class.
	}
	class = p.withParameters(*class, held.parameters)
	if classPolicy, err := policy.Of(class, p.config.DefaultPlacement); err == nil && p.config.mode(classPolicy) != policy.PlacementPin {
		return p.nudge(ctx, held, claim)
	}

	request := placement.Request{Claim: claim, Class: class, DefaultPlacement: p.config.DefaultPlacement, Preferred: held.preferred, SnapshotSources: held.sources}
	asleep := false
	err := p.settle(ctx, request, false, func(decision placement.Decision, request placement.Request) {
		claim = request.Claim
		switch {
		case p.state(claim.UID).held == nil: // A record has woken it, or a call has taken it over.
		case decision.Verdict == held.verdict, resultOf(decision.Verdict) == resultHeld, decision.Verdict == placement.Reject:
			p.hold(request, held.parameters, decision)
			if decision.Verdict != held.verdict {
				p.recheckSoon()
			}
		default:
			asleep = true
		}
	})
	if asleep {
		return p.nudge(ctx, held, claim)
	}
	return err
}

func (p *Provisioner) nudge(ctx context.Context, held *heldClaim, claim *topology.Claim) error {
	if _, err := p.config.annotate(ctx, claim, wokenAnnotation, time.Now().UTC().Format(time.RFC3339Nano)); err != nil {
		return err
	}
	p.lock.Lock()
	defer p.lock.Unlock()
	// The call that the write provokes may have been held again already.
	if p.state(claim.UID).held == held {
		p.release(claim.UID)
	}
	return nil
}
