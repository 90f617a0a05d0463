// Package deploy holds the files that install csi-zonekeeper.
package deploy

import "embed"

//go:embed rbac/*.yaml
var roles embed.FS

// Role returns the manifest of one of the roles in the rbac folder, named without its extension.
func Role(name string) ([]byte, error) {
	return roles.ReadFile("rbac/" + name + ".yaml")
}
