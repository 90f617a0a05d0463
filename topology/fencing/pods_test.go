package fencing_test

import (
	"testing"
	"time"

	v1 "k8s.io/api/core/v1"

	"github.com/csi-zonekeeper/csi-zonekeeper/topology/fencing"
)

func TestLaterOrdinalsAreDeletedFirst(t *testing.T) {
	story(t, "so a failover that is cut short leaves none behind a missing pod", func(w *world) {
		delete(w.pods, "db")
		delete(w.attachments, "db@a1")
		w.class.Parameters = nil
		w.addReplica("set-9", "a1")
		w.addReplica("set-10", "a1")
		w.powerCut("a1")
		w.notReady("a1")
		earlier := &w.pods["set-9"].Status
		earlier.Conditions = append(earlier.Conditions, v1.PodCondition{Type: v1.ContainersReady, Status: v1.ConditionTrue})
		w.fence(v1.TaintEffectNoSchedule, fencing.FenceRecord{})
		w.expect(time.Minute,
			"delete VolumeAttachment set-10@a1", "delete VolumeAttachment set-9@a1", "force-delete pod set-10", "force-delete pod set-9")
	})
}
