package provision

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"maps"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/csi-zonekeeper/csi-zonekeeper/sidecar/observe"
	"github.com/csi-zonekeeper/csi-zonekeeper/topology"
	"github.com/csi-zonekeeper/csi-zonekeeper/topology/placement"
)

const (
	// mostRounds bounds how often a decision is made again because the claims changed under it.
	mostRounds = 20
	// resumedAnnotation repeats a record that a process other than its writer has forwarded a call under. It tells the
	// writer, if that is another replica and the calls come back to it, that it has not seen every outcome.
	resumedAnnotation = topology.KeyPrefix + "resumed"
)

var (
	errClaimGone = errors.New("the claim no longer exists")
	errContended = errors.New("the claim keeps changing")
)

// decide needs the lock held. It also returns the claim as the decision saw it.
func (p *Provisioner) decide(request placement.Request) (decision placement.Decision, claim *topology.Claim) {
	p.config.Cluster.View(func(snapshot *topology.Snapshot) {
		start := time.Now()
		request.Recall = func(uid types.UID) placement.Memory { return p.recall(snapshot, uid) }
		if cached := snapshot.ClaimByUID(request.Claim.UID); cached != nil && !older(cached, request.Claim) {
			request.Claim = cached
		}
		if newer := request.Recall(request.Claim.UID).Newer; newer != nil {
			request.Claim = newer
		}
		decision = placement.Decide(snapshot, request)
		p.config.Metrics.DecisionSeconds.Observe(time.Since(start).Seconds())
	})
	return decision, request.Claim
}

// settle decides until the claim's record agrees with the decision, and calls then with the lock still held, so that
// nothing can move the claim in between. With confirm, the decision rests on a live read or write of the claim.
func (p *Provisioner) settle(ctx context.Context, request placement.Request, confirm bool, then func(placement.Decision, placement.Request)) error {
	var err error
	if request.SnapshotSources, err = p.snapshotSources(ctx, request); err != nil {
		return err
	}
	for range mostRounds {
		p.lock.Lock()
		decision, claim := p.decide(request)
		unrecorded := needsRecord(decision, claim)
		switch busy := p.beingRecorded(append(decision.Siblings, claim)); {
		case busy != nil:
			p.lock.Unlock()
			select {
			case <-busy:
			case <-ctx.Done():
				return ctx.Err()
			}
		case unrecorded != nil:
			before := p.assume(unrecorded, decision.Zone)
			p.lock.Unlock()
			err = p.record(ctx, unrecorded, before, decision)
			confirm = confirm && (err != nil || unrecorded != claim)
			if apierrors.IsConflict(err) || apierrors.IsNotFound(err) {
				if err = p.refresh(ctx, unrecorded); errors.Is(err, errClaimGone) && unrecorded != claim {
					err = errContended // A sibling has gone, which the cache will show by the next try.
				}
			}
		case confirm && decision.Verdict == placement.Pin && !p.state(claim.UID).clean && !resumed(claim):
			p.lock.Unlock()
			err = p.resume(ctx, claim)
		case confirm:
			p.lock.Unlock()
			confirm, err = false, p.refresh(ctx, claim)
		default:
			defer p.lock.Unlock()
			request.Claim = claim
			then(decision, request)
			return nil
		}
		if err != nil {
			return err
		}
	}
	return errContended
}

// needsRecord returns the claim whose record must be written next, or nil.
func needsRecord(decision placement.Decision, claim *topology.Claim) *topology.Claim {
	zone, recorded := placement.RecordedZone(claim)
	switch {
	case decision.Verdict != placement.Pin:
		return nil
	case !recorded || zone != decision.Zone:
		return cmp.Or(decision.Anchor, claim)
	case len(decision.Followers) > 0:
		// Now, as only this process knows that they may move.
		return decision.Followers[0]
	}
	return nil
}

func resumed(claim *topology.Claim) bool {
	return claim.Annotations[resumedAnnotation] == claim.Annotations[placement.RecordAnnotation]
}

// resume marks a claim's record, and reads the claim again whether or not it had changed meanwhile.
func (p *Provisioner) resume(ctx context.Context, claim *topology.Claim) error {
	_, err := p.config.annotate(ctx, claim, resumedAnnotation, claim.Annotations[placement.RecordAnnotation])
	if unlessNotFound(err) != nil && !apierrors.IsConflict(err) {
		return err
	}
	return p.refresh(ctx, claim)
}

// beingRecorded returns a channel to wait on while one of the claims has a record that may yet fail to be written.
func (p *Provisioner) beingRecorded(claims []*topology.Claim) <-chan struct{} {
	for _, claim := range claims {
		if state := p.claims[claim.UID]; state != nil && state.recording != nil {
			return state.recording
		}
	}
	return nil
}

// assume lets other pods' decisions count a record while it is written. It needs the lock held, and returns what to go back to.
func (p *Provisioner) assume(claim *topology.Claim, zone string) *topology.Claim {
	assumed := *claim
	assumed.Annotations = map[string]string{}
	maps.Copy(assumed.Annotations, claim.Annotations)
	assumed.Annotations[placement.RecordAnnotation] = placement.Record(claim, zone)
	state := p.state(claim.UID)
	before := state.newer
	state.newer, state.recording = &assumed, make(chan struct{})
	return before
}

// record writes what assume has supposed, or takes it back.
func (p *Provisioner) record(ctx context.Context, claim, before *topology.Claim, decision placement.Decision) error {
	written, err := p.config.annotate(ctx, claim, placement.RecordAnnotation, placement.Record(claim, decision.Zone))

	p.lock.Lock()
	defer p.lock.Unlock()
	state := p.state(claim.UID)
	close(state.recording)
	state.newer, state.recording = before, nil
	if err != nil {
		return err
	}
	state.newer, state.clean = written, true
	if state.attempt != nil {
		state.attempt.outOfStock = false
	}
	p.release(claim.UID)
	p.config.Events.Emit(written, observe.ZonePinned, "Pinned to %s: %s", decision.Place(), decision.Why)
	return nil
}

// refresh reads a claim live.
func (p *Provisioner) refresh(ctx context.Context, claim *topology.Claim) error {
	live, err := p.readClaim(ctx, claim.Key())
	if err != nil {
		return err
	}
	if live == nil || live.UID != claim.UID {
		return errClaimGone
	}
	p.lock.Lock()
	defer p.lock.Unlock()
	p.learn(live)
	return nil
}

// annotate sets an annotation, on condition that the claim is still as it was read.
func (c *Config) annotate(ctx context.Context, claim *topology.Claim, key, value string) (*topology.Claim, error) {
	patch, err := json.Marshal(map[string]any{"metadata": map[string]any{
		"resourceVersion": claim.ResourceVersion,
		"annotations":     map[string]string{key: value},
	}})
	if err != nil {
		return nil, err
	}
	ctx, cancel := context.WithTimeout(ctx, apiTimeout)
	defer cancel()
	written, err := c.Client.CoreV1().PersistentVolumeClaims(claim.Namespace).Patch(ctx, claim.Name, types.MergePatchType, patch, metav1.PatchOptions{})
	if err != nil {
		return nil, err
	}
	return trimAs[*topology.Claim](written), nil
}
