package inject

import (
	"errors"
	"fmt"
	"slices"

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
		clients := w.assignRoles(o.roles)
		if !isController(w, clients, r) {
			continue
		}
		found = true
		r.headingf("%s:", w)
		in := &injection{options: o, workload: w, report: r}
		sidecar, err := in.run(clients, takenPorts(w, neighbours))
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

func isController(w *workload, clients []*container, r *report) bool {
	if slices.ContainsFunc(clients, func(c *container) bool { return c.flagEnabled("node-deployment", false) }) {
		r.headingf("%s: left alone, since it provisions volumes that are local to each node", w)
		return false
	}
	return hasRole(clients, provisioner) || hasRole(clients, attacher)
}

func noController(workloads []*workload) error {
	const message = "found no CSI controller: a workload that runs csi-provisioner or csi-attacher"
	for _, w := range workloads {
		unknown := slices.DeleteFunc(slices.Clone(w.containers), func(c *container) bool {
			_, _, mountsDefault := c.mountOf(defaultAddress)
			return c.role != noRole || c.bystander() || c.declaresEndpoint() || c.findFlag(addressFlag) == nil && !mountsDefault
		})
		if len(unknown) > 0 {
			return fmt.Errorf("%s. If %s has them under other names (%s), say so with --role CONTAINER=provisioner and --role CONTAINER=attacher",
				message, w, names(unknown))
		}
	}
	return errors.New(message + ". For a driver whose controller you cannot edit, use the standalone Helm chart")
}

// run brings the workload to its injected state from any other, so a second run finds nothing to do.
func (in *injection) run(clients []*container, taken ports) (*container, error) {
	w := in.workload
	if w.malformed != nil {
		return nil, w.malformed
	}
	var err error
	if in.record, err = readRecord(w); err != nil {
		return nil, err
	}
	groups, err := groupBySocket(clients, in.addresses)
	if err != nil {
		return nil, err
	}
	sidecar, err := in.ensureSidecar(groups, taken)
	if err != nil {
		return nil, err
	}
	driver, proxy, err := sidecar.proxied()
	if err != nil {
		return nil, err
	}
	if err := in.checkFixed(sidecar, driver); err != nil {
		return nil, err
	}
	in.configure(sidecar)
	clients = slices.Concat(groups[driver], groups[proxy])
	for _, c := range clients {
		if err := in.redirect(c, proxy); err != nil {
			return nil, fmt.Errorf("container %q: %w, or leave it alone with --role %[1]s=none", c.Name, err)
		}
	}
	in.advise(clients, driver)
	return sidecar, in.record.write(w)
}

func (in *injection) ensureSidecar(groups map[socket][]*container, taken ports) (*container, error) {
	if sidecar := in.workload.container(sidecarName); sidecar != nil {
		in.report.notef("%s is there already", sidecarName)
		return sidecar, nil
	}
	driver, err := chooseSocket(groups, in.socket)
	if err != nil {
		return nil, err
	}
	return in.addSidecar(driver, groups[driver], taken)
}

// proxied returns the two sockets of our own container.
func (c *container) proxied() (driver, proxy socket, err error) {
	if c.findFlag(listenFlag) == nil {
		return driver, proxy, fmt.Errorf("container %q has no --%s, so it is no proxy: rename or remove it", c.Name, listenFlag)
	}
	if driver, err = c.socketOf(addressFlag); err == nil {
		proxy, err = c.socketOf(listenFlag)
	}
	if err != nil {
		return driver, proxy, fmt.Errorf("container %q: %w: write the path out", c.Name, err)
	}
	return driver, proxy, nil
}

func (in *injection) redirect(c *container, proxy socket) error {
	if current, err := c.socketOf(addressFlag); err != nil || current != proxy {
		address, err := c.pathTo(proxy)
		if err != nil {
			return err
		}
		if err := in.record.setFlag(c, addressFlag, address); err != nil {
			return err
		}
		in.report.notef("%s: now dials %s", c.Name, address)
	}
	if c.role == attacher && in.tuneAttacher {
		return in.tune(c)
	}
	return nil
}

func (in *injection) advise(clients []*container, driver socket) {
	w, r := in.workload, in.report
	server := w.driverOf(driver)
	for _, c := range w.containers {
		if s, err := c.socketOf(addressFlag); err == nil && s == driver && c != server && c.Name != sidecarName {
			r.notef("%s: stays on the driver's socket", c.Name)
		}
	}
	if !hasRole(clients, provisioner) {
		r.warnf("%s: no csi-provisioner dials %s, so no disk is pinned here. If one does, name it with --role.", w, driver)
	}
	if !hasRole(clients, attacher) {
		r.warnf("%s: no csi-attacher dials %s, so no attach is guarded here. If one does, name it with --role.", w, driver)
	}
	if !w.singleReplica() {
		return
	}
	advice := "Run two, on different nodes."
	if slices.ContainsFunc(clients, func(c *container) bool { return !c.flagEnabled("leader-election", false) }) {
		advice = "Turn on --leader-election in the stock sidecars, then run two, on different nodes."
	}
	r.warnf("%s has a single replica: if its own node dies, no disk moves until the pod runs elsewhere. %s", w, advice)
}
