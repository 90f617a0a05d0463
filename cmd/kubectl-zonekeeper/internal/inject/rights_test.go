package inject

import (
	"slices"
	"testing"

	rbacv1 "k8s.io/api/rbac/v1"

	"github.com/csi-zonekeeper/csi-zonekeeper/deploy"
)

// rights are rules, each after the namespace that it is limited to.
type rights []string

func (r *rights) add(namespace string, role rbacv1.Role) {
	for _, rule := range role.Rules {
		*r = append(*r, namespace+" "+rule.String())
	}
	slices.Sort(*r)
}

// rightsOf follows a stream's bindings from a service account to its rules.
func rightsOf(t *testing.T, stream, namespace, name string) rights {
	t.Helper()
	var found rights
	all := objects(t, stream)
	for _, object := range all {
		binding := convert[rbacv1.RoleBinding](t, object)
		if !slices.Contains(binding.Subjects, rbacv1.Subject{Kind: "ServiceAccount", Namespace: namespace, Name: name}) {
			continue
		}
		for _, role := range convert[[]rbacv1.Role](t, all) {
			if role.Kind == binding.RoleRef.Kind && role.Name == binding.RoleRef.Name && role.Namespace == binding.Namespace {
				found.add(binding.Namespace, role)
			}
		}
	}
	return found
}

func rightsOfRoles(t *testing.T, namespace string, files ...string) rights {
	t.Helper()
	var all rights
	for _, file := range files {
		if role := convert[rbacv1.Role](t, objects(t, must(deploy.Role(file)))[0]); role.Kind == "Role" {
			all.add(namespace, role)
		} else {
			all.add("", role)
		}
	}
	return all
}
