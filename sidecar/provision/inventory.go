package provision

import (
	"context"
	"fmt"
	"time"

	"github.com/container-storage-interface/spec/lib/go/csi"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/csi-zonekeeper/csi-zonekeeper/topology"
	"github.com/csi-zonekeeper/csi-zonekeeper/topology/placement"
)

const (
	// inventoryLife spares the cloud's API: a listing covers the whole account.
	inventoryLife    = 10 * time.Minute
	inventoryPause   = 10 * time.Second
	inventoryTimeout = 15 * time.Second
)

// inventory asks a driver that can list its disks where they are.
type inventory struct {
	controller csi.ControllerClient
	disks      map[string][]topology.Term
	read       time.Time
	// mute is set once the driver has shown that it lists nothing, or lists disks without their topology.
	mute bool
}

func (i *inventory) topologyOf(ctx context.Context, volume *topology.Volume) ([]topology.Term, error) {
	if i.controller == nil || i.mute {
		return nil, nil
	}
	terms, listed := i.disks[volume.Handle]
	// The disk of a volume that is newer than the listing may be newer too.
	outdated := time.Since(i.read) > inventoryLife || volume.Created.Add(time.Second).After(i.read)
	switch {
	case listed || !outdated:
		return terms, nil
	case time.Since(i.read) < inventoryPause:
		return nil, errTooSoon
	}
	i.read = time.Now()
	ctx, cancel := context.WithTimeout(ctx, inventoryTimeout)
	defer cancel()
	if err := i.list(ctx); status.Code(err) == codes.Unimplemented {
		i.mute = true
	} else if err != nil {
		// Only the code: a driver's message is not ours to log.
		return nil, fmt.Errorf("listing the driver's disks: %s", status.Code(err))
	}
	return i.disks[volume.Handle], nil
}

func (i *inventory) list(ctx context.Context) error {
	disks, located := map[string][]topology.Term{}, false
	for token := ""; ; {
		page, err := i.controller.ListVolumes(ctx, &csi.ListVolumesRequest{StartingToken: token})
		if err != nil {
			return err
		}
		for _, entry := range page.GetEntries() {
			terms := placement.Terms(entry.GetVolume().GetAccessibleTopology())
			disks[entry.GetVolume().GetVolumeId()], located = terms, located || len(terms) > 0
		}
		if len(disks) > 0 && !located {
			i.mute = true
			return nil
		}
		if token = page.GetNextToken(); token == "" {
			i.disks = disks
			return nil
		}
	}
}
