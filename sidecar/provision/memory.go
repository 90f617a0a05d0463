package provision

import (
	"context"
	"maps"
	"time"

	"github.com/container-storage-interface/spec/lib/go/csi"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/resourceversion"

	"github.com/csi-zonekeeper/csi-zonekeeper/topology"
	"github.com/csi-zonekeeper/csi-zonekeeper/topology/placement"
)

const (
	// stockOutMemory is how long a zone that was out of stock is avoided.
	stockOutMemory = time.Minute
	// attemptMemory outlasts the longest backoff that drivers give the provisioner, 30 minutes.
	attemptMemory = 2 * time.Hour
)

// claimState is what this process knows of a claim that has no volume yet.
type claimState struct {
	// newer is the claim as last read or written, which the cache may not show yet.
	newer *topology.Claim
	// recording is open while a record is being written.
	recording chan struct{}
	// clean means that this process wrote the record, so that it has seen every call made under it.
	clean bool
	// attempt is the claim's CreateVolume, once forwarded.
	attempt *attempt
	// exhausted holds when each zone was last out of stock.
	exhausted map[string]time.Time
	held      *heldClaim
}

// attempt is what the driver has been sent under one volume name.
type attempt struct {
	requirement *csi.TopologyRequirement
	// pinned is the decision behind requirement, or nil if it was the provisioner's own.
	pinned   *placement.Decision
	inFlight int
	// settled means that the driver's last word was a final refusal. Until then a retry must go to the same place.
	settled bool
	// diskMayExist stays set once any answer has left that open.
	diskMayExist bool
	outOfStock   bool
	// reported is the topology of a successful reply.
	reported []topology.Term
	lastCall time.Time
}

func (a *attempt) open() bool { return a != nil && (a.inFlight > 0 || !a.settled) }

// state needs the lock held.
func (p *Provisioner) state(uid types.UID) *claimState {
	state := p.claims[uid]
	if state == nil {
		state = &claimState{}
		p.claims[uid] = state
	}
	return state
}

// learn keeps a claim if it is the newest seen. It needs the lock held.
func (p *Provisioner) learn(claim *topology.Claim) {
	if state := p.state(claim.UID); state.newer == nil || (state.recording == nil && !older(claim, state.newer)) {
		state.newer = claim
	}
}

func older(a, b *topology.Claim) bool {
	order, err := resourceversion.CompareResourceVersion(a.ResourceVersion, b.ResourceVersion)
	return err == nil && order < 0
}

// recall returns what decisions must know of a claim beyond the snapshot. It needs the lock held.
func (p *Provisioner) recall(snapshot *topology.Snapshot, uid types.UID) placement.Memory {
	var memory placement.Memory
	state := p.claims[uid]
	if state == nil {
		return memory
	}
	latest := snapshot.ClaimByUID(uid)
	if state.newer != nil && (latest == nil || !older(state.newer, latest)) {
		latest, memory.Newer = state.newer, state.newer
	}
	a := state.attempt
	memory.Movable = state.clean && !resumed(latest) && a != nil && a.outOfStock && !a.diskMayExist && a.inFlight == 0
	for zone, when := range state.exhausted {
		// The zone just tried counts however long the provisioner has backed off.
		if time.Since(when) < stockOutMemory || (memory.Movable && a.pinned != nil && a.pinned.Zone == zone) {
			memory.Exhausted = append(memory.Exhausted, zone)
		}
	}
	return memory
}

// begin notes a call that is about to be forwarded. The claim may be nil. It needs the lock held.
func (p *Provisioner) begin(name string, claim *topology.Claim, requirement *csi.TopologyRequirement, pinned *placement.Decision) *attempt {
	a := p.attempts[name]
	if a == nil {
		a = &attempt{}
		p.attempts[name] = a
	}
	a.requirement, a.pinned, a.lastCall = requirement, pinned, time.Now()
	a.inFlight++
	delete(p.unsent, name)
	if claim != nil {
		p.state(claim.UID).attempt = a
		p.release(claim.UID)
	}
	return a
}

// finish notes the driver's answer. The claim may be nil.
func (p *Provisioner) finish(ctx context.Context, a *attempt, claim *topology.Claim, reported []topology.Term, err error) {
	p.lock.Lock()
	defer p.lock.Unlock()
	a.inFlight--
	a.lastCall = time.Now()
	code := status.Code(err)
	a.outOfStock = code == codes.ResourceExhausted
	// A success leaves the attempt open too: the reply may not arrive, or its PV may not get saved.
	a.settled = err != nil && final(code) && ctx.Err() == nil
	a.diskMayExist = a.diskMayExist || !refusedOutright(code)
	if err == nil {
		a.reported = reported
	}
	if a.outOfStock && a.pinned != nil && claim != nil {
		state := p.state(claim.UID)
		if state.exhausted == nil {
			state.exhausted = map[string]time.Time{}
		}
		state.exhausted[a.pinned.Zone] = time.Now()
	}
}

// final reports whether the provisioner takes a code to mean that nothing goes on in the background.
func final(code codes.Code) bool {
	return code != codes.Canceled && code != codes.DeadlineExceeded && code != codes.Unavailable && code != codes.Aborted
}

// refusedOutright is stricter than final: drivers also answer Internal and Unknown after the cloud has begun.
func refusedOutright(code codes.Code) bool {
	switch code {
	case codes.ResourceExhausted, codes.InvalidArgument, codes.OutOfRange, codes.NotFound, codes.FailedPrecondition,
		codes.PermissionDenied, codes.Unauthenticated, codes.Unimplemented:
		return true
	default:
		return false
	}
}

// replied returns the topology that the driver gave when it made a volume through this replica.
func (p *Provisioner) replied(_ context.Context, volume *topology.Volume) ([]topology.Term, error) {
	p.lock.Lock()
	defer p.lock.Unlock()
	if a := p.attempts[volume.Name]; a != nil {
		return a.reported, nil
	}
	return nil, nil
}

// forgetOld drops what no retry can need any more.
func (p *Provisioner) forgetOld() {
	p.lock.Lock()
	defer p.lock.Unlock()
	maps.DeleteFunc(p.unsent, func(_ string, refused time.Time) bool { return time.Since(refused) > attemptMemory })
	p.config.Cluster.View(func(snapshot *topology.Snapshot) {
		for name, a := range p.attempts {
			idle := time.Since(a.lastCall)
			if a.inFlight == 0 && (idle > attemptMemory || (idle > time.Minute && snapshot.Volume(name) != nil)) {
				delete(p.attempts, name)
			}
		}
		for uid, state := range p.claims {
			claim := snapshot.ClaimByUID(uid)
			if (claim == nil || claim.Volume != "") && state.recording == nil && state.held == nil {
				delete(p.claims, uid)
			} else if a := state.attempt; a != nil && a.inFlight == 0 && time.Since(a.lastCall) > attemptMemory {
				// Its history goes with the attempt, so the record can no longer be shown safe to replace.
				state.clean = false
			}
		}
	})
}
