// Package inject adds the sidecar to the manifest of a CSI driver's controller, and takes it out again.
package inject

import (
	"errors"
	"fmt"
	"io"

	"github.com/spf13/cobra"

	"github.com/csi-zonekeeper/csi-zonekeeper/cmd/kubectl-zonekeeper/internal/manifest"
	"github.com/csi-zonekeeper/csi-zonekeeper/cmd/kubectl-zonekeeper/internal/textfile"
)

const maxFileSize = 64 << 20

// NewInjectCommand returns the inject command.
func NewInjectCommand() *cobra.Command {
	var o options
	cmd := &cobra.Command{
		Use:   "inject -f FILE",
		Short: "Add the sidecar to a CSI driver's controller manifest",
		Long: `Adds the csi-zonekeeper container to each CSI controller in FILE and points the stock sidecars at it.
The manifests go to standard output and a report to standard error. No cluster is contacted.

On a controller that has the container already, --image and --sidecar-arg update it and the rest stays.`,
		Example: `  kubectl zonekeeper inject -f controller.yaml --image IMAGE --rbac -n kube-system | kubectl apply -n kube-system -f -

  kubectl get deployment ebs-csi-controller -n kube-system -o yaml |
    kubectl zonekeeper inject -f - --image IMAGE --rbac --sidecar-arg=--dry-run | kubectl apply -f -`,
	}
	o.register(cmd.Flags())
	runOnFile(cmd, func(stream *manifest.Stream, r *report) error {
		if err := o.validate(); err != nil {
			return err
		}
		return inject(stream, &o, r)
	})
	return cmd
}

// NewUninjectCommand returns the uninject command.
func NewUninjectCommand() *cobra.Command {
	var workload string
	cmd := &cobra.Command{
		Use:   "uninject -f FILE",
		Short: "Take the sidecar out of a CSI driver's controller manifest",
		Long: `Undoes inject: removes the container and its RBAC from FILE, and gives the stock sidecars their flags back.
The manifests go to standard output and a report to standard error. No cluster is contacted.`,
		Example: `  kubectl get deployment ebs-csi-controller -n kube-system -o yaml | kubectl zonekeeper uninject -f - | kubectl apply -f -`,
	}
	cmd.Flags().StringVar(&workload, "workload", "", workloadUsage)
	runOnFile(cmd, func(stream *manifest.Stream, r *report) error { return uninject(stream, workload, r) })
	return cmd
}

// runOnFile makes cmd a filter. It writes nothing unless all went well, since kubectl may be applying its output.
func runOnFile(cmd *cobra.Command, edit func(*manifest.Stream, *report) error) {
	var files []string
	cmd.Flags().StringArrayVarP(&files, "filename", "f", nil, "`FILE` of manifests, in YAML or JSON; - is standard input")
	cmd.SilenceUsage = true
	cmd.Args = func(_ *cobra.Command, args []string) error {
		if len(args) > 0 || len(files) != 1 {
			return errors.New("name one file with -f FILE, or standard input with -f -")
		}
		return nil
	}
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		text, err := textfile.ReadFile(files[0], cmd.InOrStdin(), maxFileSize)
		if err != nil {
			return err
		}
		stream, err := manifest.Parse(string(text))
		if err != nil {
			return fmt.Errorf("%s: %w", textfile.Name(files[0]), err)
		}
		if len(stream.Objects()) == 0 {
			return fmt.Errorf("%s holds no Kubernetes objects", textfile.Name(files[0]))
		}
		var r report
		if err := edit(stream, &r); err != nil {
			return err
		}
		out, err := stream.Render()
		if err != nil {
			return err
		}
		if _, err := io.WriteString(cmd.OutOrStdout(), out); err != nil {
			return err
		}
		_, err = io.WriteString(cmd.ErrOrStderr(), r.String())
		return err
	}
}
