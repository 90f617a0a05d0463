// Package inject adds the sidecar to the manifest of a CSI driver's controller, and takes it out again.
package inject

import (
	"errors"
	"io"

	"github.com/spf13/cobra"

	"github.com/csi-zonekeeper/csi-zonekeeper/cmd/kubectl-zonekeeper/internal/manifest"
	"github.com/csi-zonekeeper/csi-zonekeeper/cmd/kubectl-zonekeeper/internal/textfile"
)

// maxInput bounds memory: a tree of YAML nodes can take a hundred times the size of its text.
const maxInput = 16 << 20

// NewInjectCommand returns the inject command.
func NewInjectCommand() *cobra.Command {
	var o options
	cmd := &cobra.Command{
		Use:   "inject -f FILE",
		Short: "Add the sidecar to a CSI driver's controller manifest",
		Long: `Adds the csi-zonekeeper container to each CSI controller in FILE and points the CSI sidecars at it.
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
		Long: `Undoes inject: removes the container and its RBAC from FILE, and gives the CSI sidecars their flags back.
The manifests go to standard output and a report to standard error. No cluster is contacted.`,
		Example: `  kubectl get deployment ebs-csi-controller -n kube-system -o yaml | kubectl zonekeeper uninject -f - | kubectl apply -f -`,
	}
	cmd.Flags().StringVar(&workload, "workload", "", workloadUsage)
	runOnFile(cmd, func(stream *manifest.Stream, r *report) error { return uninject(stream, workload, r) })
	return cmd
}

func read(paths []string, stdin io.Reader) (*manifest.Stream, error) {
	files, err := textfile.ReadFiles(paths, stdin, maxInput)
	if err != nil {
		return nil, err
	}
	stream, err := manifest.Parse(files...)
	if err == nil && len(stream.Objects()) == 0 {
		err = errors.New("the input holds no Kubernetes objects")
	}
	return stream, err
}

// runOnFile makes cmd a filter. It writes nothing unless all went well, since kubectl may be applying its output.
func runOnFile(cmd *cobra.Command, edit func(*manifest.Stream, *report) error) {
	var files []string
	cmd.Flags().StringArrayVarP(&files, "filename", "f", nil, "a `FILE` or folder of manifests, in YAML or JSON; - is standard input; may be repeated")
	cmd.SilenceUsage = true
	cmd.Args = func(_ *cobra.Command, args []string) error {
		if len(args) > 0 || len(files) == 0 {
			return errors.New("name each file or folder with -f FILE, or standard input with -f -")
		}
		return nil
	}
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		stream, err := read(files, cmd.InOrStdin())
		if err != nil {
			return err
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
