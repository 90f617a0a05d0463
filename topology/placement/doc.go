// Package placement chooses the zone of a new disk, and finds out the zone of an old one.
//
// [Decide] answers a CreateVolume call with a [Decision]. It takes the first of these that applies:
//
//  1. the zone recorded on the claim;
//  2. a zone forced by the claim's annotation, its class or its data source;
//  3. the zone of the other claims of its pod;
//  4. the zone of the selected node;
//  5. the best zone in which the pod can run.
//
// [Decision.Narrow] rewrites the call's topology to match. [Prove] finds the evidence that it takes to add node affinity
// to a PersistentVolume.
package placement
