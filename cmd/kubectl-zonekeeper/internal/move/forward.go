package move

import (
	"slices"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

func (v *View) rehearse() Step {
	return sequence(
		titled("Take a first snapshot", v.each(v.unchanged, v.protect, v.createClasses, v.snapshot(firstSnapshot))),
		titled("Rehearse the restore", v.each(v.restore(rehearsalClaim, firstSnapshot)), func() Step {
			return v.record(func(m *Move) {
				m.Phase = CatchingUp
				for i, d := range m.Disks {
					m.Disks[i].Rehearsal = v.Claims[d.name(rehearsalClaim)].Spec.VolumeName
				}
			})
		}))
}

// catchUp keeps what was written during a long first snapshot out of the last one, which the pod has to wait for.
func (v *View) catchUp() Step {
	return sequence(
		titled("Rehearse the restore", v.each(v.unchanged, v.dropClaim(rehearsalClaim), v.rehearsalGone)),
		titled("Snapshot the changes since", v.each(v.snapshot(catchUpSnapshot)), v.enter(Stopping)))
}

func (v *View) stop() Step {
	return sequence(
		titled("Stop the pod", v.each(v.unchanged, v.holdable), v.podsComeBack, v.saveClaims, v.hold(func(Disk) string { return "" }), v.stopPods),
		titled("Detach", v.each(v.detached), v.enter(Copying)))
}

func (v *View) copyDisks() Step {
	return sequence(
		titled("Take the last snapshot", v.each(v.unchanged, v.park, v.snapshot(lastSnapshot))),
		titled("Restore it", v.each(v.restore(stagingClaim, lastSnapshot), v.stagedBinds), func() Step {
			return v.record(func(m *Move) {
				m.Phase = Switching
				for i, d := range m.Disks {
					m.Disks[i].New = v.Claims[d.name(stagingClaim)].Spec.VolumeName
				}
			})
		}))
}

func (v *View) switchOver() Step {
	return titled("Switch the PVC to the new disk", v.each(v.notTaken), v.saveClaims, v.stopPods, v.rebind(newVolume, oldVolume), func() Step {
		return v.record(func(m *Move) {
			m.Phase = Starting
			for i, d := range m.Disks {
				m.Disks[i].UID = v.Claims[d.Claim].UID
			}
		})
	})()
}

func (v *View) start() Step {
	return titled("Start the pod", v.podsRun, v.tidyWorkloads, v.each(v.restorePolicy), v.enter(Moved))()
}

// unchanged fails if the PVC is no longer what the plan and the snapshots were made for.
func (v *View) unchanged(d Disk) Step {
	claim, volume := v.Claims[d.Claim], v.Volumes[d.Old]
	switch {
	case volume == nil || terminating(volume):
		return failed("PV %s was deleted during the move", d.Old)
	case claim == nil || claim.UID != d.UID || terminating(claim) && !slices.Contains(claim.Finalizers, Finalizer):
		return failed("PVC %s was deleted during the move, or its finalizer %s was removed", d.Claim, Finalizer)
	case v.Move.Phase == Copying && !terminating(claim):
		return failed("PVC %s is not held, so a pod could write to it after the last snapshot", d.Claim)
	case changing(claim) || !equality.Semantic.DeepEqual(d.Spec, diskLike(claim, volume)):
		return failed("PVC %s was resized or modified during the move", d.Claim)
	}
	return Step{}
}

// protect takes an old PV for this move. The first one was taken by the write that stored the record.
func (v *View) protect(d Disk) Step {
	volume := v.Volumes[d.Old]
	if other, found := volume.Labels[Label]; found && other != v.Move.ID {
		return failed("another move has taken PV %s", d.Old)
	}
	return patch(volume, v.Move.take)
}

func (m Move) take(volume *v1.PersistentVolume) {
	metav1.SetMetaDataLabel(&volume.ObjectMeta, Label, m.ID)
	retain(volume)
}

func (v *View) rehearsalGone(d Disk) Step {
	if v.Volumes[d.Rehearsal] != nil {
		return waiting("the driver to delete the rehearsal's PV %s", d.Rehearsal)
	}
	return Step{}
}

// holdable is the last look before a deletion that cannot be undone.
func (v *View) holdable(d Disk) Step {
	claim := v.Claims[d.Claim]
	if terminating(claim) {
		return Step{}
	}
	if why := templateMismatch(v.StatefulSets, d.Claim, v.Volumes[d.Old]); why != "" {
		return failed("%s", why)
	}
	if others := foreignFinalizers(claim); len(others) > 0 {
		return waiting("finalizer %s to leave PVC %s", others[0], d.Claim)
	}
	// A PV that someone has set back to Delete would be deleted with its PVC.
	return v.protect(d)
}

func (v *View) podsComeBack() Step {
	for _, pod := range v.users(v.Move.Claims()) {
		if pod.Spec.NodeName != "" && !terminating(pod) && metav1.GetControllerOf(pod) == nil {
			return failed("pod %s uses the disk, and has no controller to create it again", pod.Name)
		}
	}
	return Step{}
}

func (v *View) detached(d Disk) Step {
	for _, attachment := range v.Attachments {
		if name := attachment.Spec.Source.PersistentVolumeName; name != nil && *name == d.Old {
			step := waiting("PV %s to be detached from node %s", d.Old, attachment.Spec.NodeName)
			if problem := attachment.Status.DetachError; problem != nil {
				step.Error = lasting(problem.Message)
			}
			return step
		}
	}
	return Step{}
}

// park binds the old PV to the parking PVC. Kubernetes then marks the held PVC as Lost, which does no harm.
func (v *View) park(d Disk) Step {
	name := d.name(parkingClaim)
	volume, claim := v.Volumes[d.Old], v.Claims[name]
	switch {
	case v.claimOf(volume) != name:
		return patch(volume, v.reservedFor(name, ""))
	case claim == nil:
		claim = v.temporaryClaim(d, parkingClaim)
		claim.Spec.VolumeName = d.Old
		return write(Create, claim)
	case claim.Status.Phase != v1.ClaimBound:
		return waiting("PVC %s to be bound", name).retrying(claim)
	}
	return Step{}
}

func (v *View) stagedBinds(d Disk) Step {
	if why := templateMismatch(v.StatefulSets, d.Claim, v.volumeOf(d.name(stagingClaim))); why != "" {
		return failed("%s", why)
	}
	return Step{}
}

// notTaken fails if someone else has created or deleted the PVC in a way that only a rollback can mend.
func (v *View) notTaken(d Disk) Step {
	switch claim := v.Claims[d.Claim]; {
	case claim == nil || claim.UID == d.UID:
	case terminating(claim):
		return failed("something else has deleted the new PVC %s. Its data is safe on PV %s", d.Claim, d.New)
	case claim.Spec.VolumeName != "" && claim.Spec.VolumeName != d.New:
		return failed("something else has created PVC %s for PV %s. Its data is safe on PVs %s and %s", d.Claim, claim.Spec.VolumeName, d.Old, d.New)
	}
	return Step{}
}

func (v *View) restorePolicy(d Disk) Step {
	if !v.inUse(d, d.New) {
		return Step{}
	}
	return patch(v.Volumes[d.New], d.withItsPolicy)
}

func (d Disk) withItsPolicy(volume *v1.PersistentVolume) {
	volume.Spec.PersistentVolumeReclaimPolicy = d.ReclaimPolicy
}
