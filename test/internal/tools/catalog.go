package tools

import (
	"fmt"
	"runtime"
)

// download lists the places that have a program, in the order in which they are tried.
type download struct {
	version string
	conda   string   // a conda-forge package and its version
	debian  []string // packages, one of which has it in /usr/bin
	// release is the project's own file, a program or a .tar.gz, and checksums the file with its SHA-256.
	release, checksums string
	module             string // for go install
}

func catalog(kubernetes string) map[string]download {
	platform := runtime.GOOS + "-" + runtime.GOARCH
	kube := func(program, conda string) download {
		release := fmt.Sprintf("https://dl.k8s.io/release/v%s/bin/%s/%s/%s", kubernetes, runtime.GOOS, runtime.GOARCH, program)
		return download{version: kubernetes, conda: conda + "=" + kubernetes, release: release, checksums: release + ".sha256"}
	}
	const (
		etcd       = "https://github.com/etcd-io/etcd/releases/download/v3.5.21/"
		lint       = "https://github.com/golangci/golangci-lint/releases/download/v2.12.2/golangci-lint-2.12.2-"
		helm       = "https://get.helm.sh/helm-v4.2.0-"
		prometheus = "https://github.com/prometheus/prometheus/releases/download/v2.53.4/"
	)
	return map[string]download{
		"kube-apiserver":          kube("kube-apiserver", "kubernetes-server"),
		"kube-controller-manager": kube("kube-controller-manager", "kubernetes-server"),
		"kube-scheduler":          kube("kube-scheduler", "kubernetes-server"),
		"kubectl":                 kube("kubectl", "kubernetes-client"),
		"etcd": { // conda-forge has nothing newer
			version: "3", conda: "etcd=3.4.16",
			release: etcd + "etcd-v3.5.21-" + platform + ".tar.gz", checksums: etcd + "SHA256SUMS",
		},
		"golangci-lint": {
			version: "2.12.2", conda: "golangci-lint=2.12.2",
			release: lint + platform + ".tar.gz", checksums: lint + "checksums.txt",
			module: "github.com/golangci/golangci-lint/v2/cmd/golangci-lint@v2.12.2",
		},
		"helm": {
			version: "4.2.0", conda: "kubernetes-helm=4.2.0",
			release: helm + platform + ".tar.gz", checksums: helm + platform + ".tar.gz.sha256sum",
			module: "helm.sh/helm/v4/cmd/helm@v4.2.0",
		},
		"kustomize": {version: "5.8.1", conda: "kustomize=5.8.1", module: "sigs.k8s.io/kustomize/kustomize/v5@v5.8.1"},
		"promtool": { // conda-forge's prometheus lacks it, and go install refuses its module
			version: "2", debian: []string{"promtool", "prometheus"},
			release: prometheus + "prometheus-2.53.4." + platform + ".tar.gz", checksums: prometheus + "sha256sums.txt",
		},
	}
}
