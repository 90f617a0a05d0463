package inject

import (
	"errors"
	"fmt"
	"slices"

	"github.com/csi-zonekeeper/csi-zonekeeper/cmd/kubectl-zonekeeper/internal/csipod"
	"github.com/csi-zonekeeper/csi-zonekeeper/cmd/kubectl-zonekeeper/internal/manifest"
)

// injection is the work on one controller.
type injection struct {
	*options
	workload *workload
	record   *record
	report   *report
}

func inject(stream *manifest.Stream, o *options, r *report) error {
	workloads, err := findWorkloads(stream, o.workload)
	if err != nil {
		return err
	}
	if err := o.checkContainers(workloads); err != nil {
		return err
	}
	neighbours, _ := findWorkloads(stream, "")
	roles := grants{}
	found := false
	for _, w := range workloads {
		if w.assignRoles(o.roles); !isController(w, r) {
			continue
		}
		found = true
		r.headingf("%s:", w)
		in := &injection{options: o, workload: w, report: r}
		sidecar, err := in.run(takenPorts(w, neighbours))
		if err == nil {
			err = in.grant(roles, sidecar)
		}
		if err != nil {
			return fmt.Errorf("%s: %w", w, err)
		}
	}
	if !found {
		return noController(workloads)
	}
	return roles.write(stream, r)
}

func isController(w *workload, r *report) bool {
	clients := w.containers.Sidecars()
	if slices.ContainsFunc(clients, func(c *csipod.Container) bool { return c.FlagEnabled("node-deployment") }) {
		r.headingf("%s: left alone, since it provisions volumes that are local to each node", w)
		return false
	}
	return clients.Has(csipod.Provisioner) || clients.Has(csipod.Attacher)
}

func noController(workloads []*workload) error {
	const message = "found no CSI controller: a workload that runs csi-provisioner or csi-attacher"
	for _, w := range workloads {
		if unknown := w.containers.Where((*csipod.Container).MayBeSidecar); len(unknown) > 0 {
			return fmt.Errorf("%s. If %s has them under other names (%s), say so with --role CONTAINER=provisioner and --role CONTAINER=attacher",
				message, w, unknown)
		}
	}
	return errors.New(message + ". For a driver whose controller you cannot edit, use the standalone Helm chart")
}

// run brings the workload to its injected state from any other, so a second run finds nothing to do.
func (in *injection) run(taken ports) (*container, error) {
	w := in.workload
	if w.malformed != nil {
		return nil, w.malformed
	}
	var err error
	if in.record, err = readRecord(w); err != nil {
		return nil, err
	}
	groups, err := groupBySocket(w.containers.Sidecars(), in.addresses)
	if err != nil {
		return nil, err
	}
	sidecar, err := in.ensureSidecar(groups, taken)
	if err != nil {
		return nil, err
	}
	driver, proxy, err := sidecar.ProxySockets()
	if err != nil {
		return nil, err
	}
	if err := in.checkFixed(sidecar, driver); err != nil {
		return nil, err
	}
	in.configure(sidecar)
	clients := slices.Concat(groups[driver], groups[proxy])
	for _, c := range clients {
		if err := in.redirect(w.container(c.Name), proxy); err != nil {
			return nil, fmt.Errorf("container %q: %w, or leave it alone with --role %[1]s=none", c.Name, err)
		}
	}
	in.advise(clients, driver)
	return sidecar, in.record.write(w)
}

func (in *injection) ensureSidecar(groups clientsBySocket, taken ports) (*container, error) {
	if sidecar := in.workload.container(csipod.ContainerName); sidecar != nil {
		in.report.notef("%s is there already", csipod.ContainerName)
		return sidecar, nil
	}
	driver, err := in.chooseSocket(groups)
	if err != nil {
		return nil, err
	}
	return in.addSidecar(driver, groups[driver], taken)
}

func (in *injection) redirect(c *container, proxy csipod.Socket) error {
	if !c.Dials(proxy) {
		address, err := c.PathTo(proxy)
		if err != nil {
			return err
		}
		if err := in.record.setFlag(c, csipod.AddressFlag, address); err != nil {
			return err
		}
		in.report.notef("%s: now dials %s", c.Name, address)
	}
	if c.Role == csipod.Attacher && in.tuneAttacher {
		return in.tune(c)
	}
	return nil
}

func (in *injection) advise(clients csipod.Containers, driver csipod.Socket) {
	w, r := in.workload, in.report
	server := w.containers.Driver(driver)
	for _, c := range w.containers {
		if c.Dials(driver) && c != server && c.Name != csipod.ContainerName {
			r.notef("%s: stays on the driver's socket", c.Name)
		}
	}
	if !clients.Has(csipod.Provisioner) {
		r.warnf("%s: no csi-provisioner dials %s, so no disk is pinned here. If one does, name it with --role.", w, driver)
	}
	if !clients.Has(csipod.Attacher) {
		r.warnf("%s: no csi-attacher dials %s, so no attach is guarded here. If one does, name it with --role.", w, driver)
	}
	if !w.singleReplica() {
		return
	}
	advice := "Run two, on different nodes."
	if slices.ContainsFunc(clients, func(c *csipod.Container) bool { return !c.FlagEnabled("leader-election") }) {
		advice = "Turn on --leader-election in the CSI sidecars, then run two, on different nodes."
	}
	r.warnf("%s has a single replica: if its own node dies, no disk moves until the pod runs elsewhere. %s", w, advice)
}
