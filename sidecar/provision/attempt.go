package provision

import (
	"time"

	"google.golang.org/grpc/codes"

	"github.com/csi-zonekeeper/csi-zonekeeper/topology"
)

// attempt is what has become of the calls under one volume name.
type attempt struct {
	// route is the last that was forwarded. It is zero if none was.
	route    route
	inFlight int
	// unfinished means that the driver's last answer was not a final refusal, so that a retry must take the same route.
	unfinished bool
	// diskMayExist stays set once any answer has left that open.
	diskMayExist bool
	stockOut     bool
	// held means that the last call was refused with a final answer of ours.
	held bool
	// reported is the topology of a successful reply.
	reported []topology.Term
	lastCall time.Time
}

func (a *attempt) forwarded() bool { return a != nil && a.route.result != "" }

func (a *attempt) open() bool { return a != nil && (a.inFlight > 0 || a.unfinished) }

// movable reports whether the zone is out of stock and certainly holds no disk of this name.
func (a *attempt) movable() bool { return a != nil && a.stockOut && !a.diskMayExist && a.inFlight == 0 }

func (a *attempt) begin(r route) route {
	a.route, a.held, a.lastCall = r, false, time.Now()
	a.inFlight++
	return r
}

// finish notes the driver's answer, which the provisioner has missed if it had given up on the call.
func (a *attempt) finish(code codes.Code, missed bool) {
	a.inFlight--
	a.lastCall = time.Now()
	a.stockOut = code == codes.ResourceExhausted
	a.diskMayExist = a.diskMayExist || !madeNothing(code)
	// A success leaves it unfinished too: the reply may not arrive, or its PV may not get saved.
	a.unfinished = code == codes.OK || !final(code) || missed
}

// final reports whether the provisioner takes a code to mean that nothing goes on in the background.
func final(code codes.Code) bool {
	return code != codes.Canceled && code != codes.DeadlineExceeded && code != codes.Unavailable && code != codes.Aborted
}

// madeNothing is stricter than final: drivers also answer Internal and Unknown after the cloud has begun.
func madeNothing(code codes.Code) bool {
	switch code {
	case codes.ResourceExhausted, codes.InvalidArgument, codes.OutOfRange, codes.NotFound, codes.FailedPrecondition,
		codes.PermissionDenied, codes.Unauthenticated, codes.Unimplemented:
		return true
	default:
		return false
	}
}
