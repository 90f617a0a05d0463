package sidecar

import "github.com/csi-zonekeeper/csi-zonekeeper/internal/config"

// Options are the sidecar's flags.
type Options = config.Options
