package cli

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"os"
	"os/signal"
	"slices"
	"strings"
	"syscall"
	"time"

	"github.com/spf13/cobra"
	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/csi-zonekeeper/csi-zonekeeper/cmd/kubectl-zonekeeper/internal/diagnose"
	"github.com/csi-zonekeeper/csi-zonekeeper/cmd/kubectl-zonekeeper/internal/fence"
	"github.com/csi-zonekeeper/csi-zonekeeper/cmd/kubectl-zonekeeper/internal/inventory"
	"github.com/csi-zonekeeper/csi-zonekeeper/cmd/kubectl-zonekeeper/internal/render"
)

type fenceCommand struct {
	*source
	yes     bool
	timeout time.Duration
}

func newFence() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "fence NODE",
		Short: "Declare a dead node out of service, and follow its pods until they run",
		Long: `Shows the plan, asks you to confirm that the machine is off, adds the out-of-service taint, and follows each pod
with a disk until it runs elsewhere. It is faster where csi-zonekeeper runs, and works without it.

Nothing in Kubernetes can tell a dead machine from one that is cut off. Fencing one that still runs can corrupt its disks.

The exit status is 0 if every pod runs again, 1 if the node is fenced and some pod does not, and 2 if it was not fenced.`,
		Example: `  kubectl zonekeeper fence node-3

  # In a script that has just powered the machine off
  kubectl zonekeeper fence node-3 --yes`,
		Args: oneNode,
	}
	f := &fenceCommand{source: newSource(cmd)}
	cmd.Flags().BoolVarP(&f.yes, "yes", "y", false, "do not ask: the machine is known to be off")
	cmd.Flags().DurationVar(&f.timeout, "timeout", 5*time.Minute, "how long to follow the pods; 0 returns once the node is tainted")
	cmd.ValidArgsFunction = f.names(inventory.Node)
	cmd.RunE = func(cmd *cobra.Command, args []string) error { return f.run(cmd.Context(), nodeName(args[0])) }
	return cmd
}

func oneNode(_ *cobra.Command, args []string) error {
	if len(args) != 1 {
		return errors.New("name one node")
	}
	return nil
}

func (s *source) printer() *render.Printer { return render.NewPrinter(s.cmd.OutOrStdout()) }

func (s *source) fence(ctx context.Context, node string) (*fence.Fence, error) {
	client, err := s.client()
	if err != nil {
		return nil, err
	}
	return fence.New(ctx, client, node, s.printer().Line)
}

func (f *fenceCommand) run(ctx context.Context, node string) error {
	target, err := f.fence(ctx, node)
	if err != nil {
		return err
	}
	if err := target.Vet(ctx); err != nil {
		return err
	}
	inv, err := f.inventory()
	if err != nil {
		return err
	}
	cluster := diagnose.New(inv, f.clusterFlags()...)
	plan, err := cluster.Plan(node)
	if err != nil {
		return err
	}
	plan.Nodes[0].Next = nil
	f.printer().Plan(plan)
	if err := f.confirm(node); err != nil {
		return err
	}

	// A closed pipe or terminal must not end the command between the two taints either.
	ctx, stop := signal.NotifyContext(ctx, os.Interrupt, syscall.SIGTERM, syscall.SIGHUP, syscall.SIGPIPE)
	defer stop()
	if err := target.Apply(ctx, cluster.Snapshot(), cluster.HasSidecar()); err != nil || f.timeout <= 0 {
		return err
	}
	following, cancel := context.WithTimeout(ctx, f.timeout)
	defer cancel()
	late := target.Follow(following, recovering(inv, plan.Nodes[0]), cluster.Snapshot())
	stop()
	return f.conclude(plan, late, errors.Is(following.Err(), context.DeadlineExceeded))
}

func (f *fenceCommand) confirm(node string) error {
	f.printer().Line("")
	if f.yes {
		return nil
	}
	fmt.Fprintf(f.cmd.ErrOrStderr(), "Is %s powered off, and will it stay off? If so, type yes: ", render.Safe(node))
	reply, _ := bufio.NewReader(f.cmd.InOrStdin()).ReadString('\n') // No reply is no.
	if !slices.Contains([]string{"yes", "y"}, strings.ToLower(strings.TrimSpace(reply))) {
		fmt.Fprintln(f.cmd.ErrOrStderr())
		return errors.New("not confirmed, so nothing was changed. A script that knows the machine to be off passes --yes")
	}
	return nil
}

func recovering(inv *inventory.Inventory, plan diagnose.NodePlan) []*v1.Pod {
	var pods []*v1.Pod
	for pod := range inventory.All[*v1.Pod](inv) {
		if slices.ContainsFunc(plan.Pods, func(p diagnose.PodPlan) bool {
			return p.Recovers && p.Namespace == pod.Namespace && p.Name == pod.Name
		}) {
			pods = append(pods, pod)
		}
	}
	return pods
}

func (f *fenceCommand) conclude(plan diagnose.Plan, late []types.NamespacedName, timedOut bool) error {
	out, node := f.printer(), plan.Nodes[0]
	recovered, all := plan.Recovering()
	recovered -= len(late)
	out.Line("")
	out.Line("%s is fenced. %d of %d pods with disks run again.", node.Node, recovered, all)
	if timedOut && len(late) > 0 {
		out.Line("Stopped following after %s. The failover goes on.", f.timeout)
	}
	for _, pod := range node.Pods {
		if !pod.Recovers {
			out.Line("  %s/%s: %s", pod.Namespace, pod.Name, strings.Join(pod.Reasons, "; "))
		}
	}
	for _, pod := range late {
		out.Line("  %s does not run yet: %s", pod, f.plugin("explain", diagnose.Quote(pod.Name), "-n", diagnose.Quote(pod.Namespace)))
	}
	out.Line("After the repair: %s", f.plugin("unfence", diagnose.Quote(node.Node)))
	return outcome(recovered < all, false)
}

func (s *source) plugin(words ...string) string {
	return "kubectl zonekeeper " + strings.Join(append(words, s.clusterFlags()...), " ")
}

func newUnfence() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "unfence NODE",
		Short: "Take the out-of-service taint off a repaired node",
		Long: `Removes the out-of-service taint. It refuses while the node still has attachments from before the fence: without
the taint, Kubernetes would wait for the node to unmount them. The exit status is then 2.`,
		Example: `  kubectl zonekeeper unfence node-3`,
		Args:    oneNode,
	}
	s := newSource(cmd)
	cmd.ValidArgsFunction = s.names(inventory.Node)
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		node := nodeName(args[0])
		target, err := s.fence(cmd.Context(), node)
		if err != nil {
			return err
		}
		if !target.Fenced() {
			s.printer().Line("%s has no out-of-service taint.", node)
			return nil
		}
		cluster, err := s.cluster()
		if err != nil {
			return err
		}
		left, err := cluster.Leftovers(node)
		if err != nil {
			return err
		}
		if len(left) > 0 {
			return fmt.Errorf("refusing to unfence %s, which still has attachments or pods from before:\n  %s", node, strings.Join(left, "\n  "))
		}
		return target.Remove(cmd.Context())
	}
	return cmd
}
