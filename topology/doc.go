// Package topology models a cluster's nodes, zones, pods and disks, and says which nodes can run a pod.
//
// [Trim] cuts an API object down to what decisions read, and a [Snapshot] indexes such objects. [Zones] reads them the
// way that one CSI driver names zones. A [WhatIf] supposes that some pods have moved, and its [Fit] applies the
// scheduler's filters to one pod.
//
// This package and those below it only decide: they use no client, clock or I/O. The sidecar carries their results out,
// and the plugin prints them.
package topology
