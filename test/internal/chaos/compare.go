package chaos

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"google.golang.org/grpc/codes"
	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	"k8s.io/client-go/informers"
	"k8s.io/client-go/tools/cache"

	"github.com/csi-zonekeeper/csi-zonekeeper/test/internal/simdriver"
	"github.com/csi-zonekeeper/csi-zonekeeper/test/internal/testbed"
)

const (
	// DefaultMargin is the attach guard's two minutes, and one more for the backoff that Kubernetes has built up by then.
	DefaultMargin = 3 * time.Minute
	// alonePatience is how long Kubernetes alone gets to show that it recovers from something that we have not.
	alonePatience = 90 * time.Second
	replicas      = 2
	// fencingDriver is one whose profile allows unattended failover.
	fencingDriver = "csi.hetzner.cloud"
)

// Comparison describes a run in which one script is played on two worlds: Kubernetes alone, and with csi-zonekeeper.
type Comparison struct {
	Seed   uint64
	Faults int
	// Only, if set, keeps to the kinds of fault whose name contains it.
	Only string
	// Margin is how long a workload may be down with csi-zonekeeper while it runs without.
	Margin time.Duration
	// OwnControlPlane says that nothing else uses the bed, so that the script may stop the API server and etcd.
	OwnControlPlane bool
	// Unattended switches unattended failover on. It looks at all nodes, and so needs OwnControlPlane.
	Unattended bool
	// Sidecar, if set, is the path of the csi-zonekeeper to run.
	Sidecar string
}

// Summary says what a comparison went through.
type Summary struct {
	Faults map[string]int
	// WorstLag is the longest that a workload was down with csi-zonekeeper while it ran without.
	WorstLag time.Duration
	// Attaches, Detaches and FailedCalls count what reached the driver behind csi-zonekeeper.
	Attaches, Detaches, FailedCalls int
	// Failovers counts those that csi-zonekeeper began, and Unattended those among them that needed no taint.
	Failovers, Unattended int
}

type match struct {
	t           testbed.T
	config      Comparison
	alone, ours *arena
	lag         lags
	// played holds every step so far, and roundStart the index of this round's first.
	played     []string
	roundStart int
}

// Compare fails t if a workload that recovers under Kubernetes alone does not with csi-zonekeeper, or comes to more harm.
func Compare(t testbed.T, bed *testbed.Bed, config Comparison) Summary {
	aloneRounds := script(config)
	if len(aloneRounds) == 0 {
		t.Fatalf("no kind of fault has %q in its name: a full run ends with a list of them", config.Only)
	}
	m := &match{t: t, config: config}
	m.alone, m.ours = newComparedArena(t, bed, config, testbed.Stock), newComparedArena(t, bed, config, testbed.Proxy)
	for _, a := range []*arena{m.alone, m.ours} {
		a.WaitAllRunning(comparedZones)
	}
	summary, start := Summary{Faults: map[string]int{}}, time.Now()
	for i, r := range script(config) {
		m.roundStart = len(m.played)
		m.play(aloneRounds[i].steps, r.steps)
		m.awaitRecovery(false)
		m.play(aloneRounds[i].repairs, r.repairs)
		m.awaitRecovery(true)
		m.compareHarm()
		for _, s := range r.steps {
			if s.fault != "" {
				summary.Faults[s.fault]++
			}
		}
		t.Logf("seed %d: round %d of %d is over after %.0f s; the worst lag so far is %.0f s",
			config.Seed, i+1, len(aloneRounds), time.Since(start).Seconds(), m.lag.worst.Seconds())
	}
	m.ours.awaitSettled(func() {})
	m.compareHarm()
	summary.WorstLag = m.lag.worst
	m.ours.count(&summary)
	return summary
}

func (m *match) play(alone, ours []step) {
	var previous time.Duration
	for i, s := range ours {
		m.ours.Sleep(s.at - previous)
		previous = s.at
		m.played = append(m.played, time.Now().Format("15:04:05.000  ")+s.text)
		if !s.once {
			alone[i].do(m.alone)
		}
		s.do(m.ours)
	}
}

// awaitRecovery returns once every workload runs with csi-zonekeeper, and with both also without it, so that the next
// round starts level. It gives up on those that run in neither world.
func (m *match) awaitRecovery(both bool) {
	whole := func(up [comparedZones]bool) bool { return !slices.Contains(up[:], false) }
	m.lag.since = [comparedZones]time.Time{}
	for start, woken := time.Now(), time.Now(); ; {
		m.ours.Sleep(2 * time.Second)
		alone, ours := m.alone.serving(), m.ours.serving()
		z, lag, lagging := m.lag.observe(time.Now(), alone, ours)
		if lag > m.config.Margin {
			m.fail(fmt.Errorf("the workload in %s has run for %.0f s under Kubernetes alone, and is still down with csi-zonekeeper:\n%s",
				z, lag.Seconds(), m.ours.describe(z)))
		}
		if whole(ours) && (!both || whole(alone)) || !lagging && time.Since(start) > alonePatience {
			return
		}
		if time.Since(woken) > time.Minute {
			for _, a := range []*arena{m.alone, m.ours} {
				a.wakeReplicaSets()
				a.reportNodes()
			}
			woken = time.Now()
		}
	}
}

func (m *match) compareHarm() {
	err := errors.Join(extraHarm(m.alone.Cloud.TakeHarms(), m.ours.Cloud.TakeHarms(), m.ours.givenUp), extraPods(m.alone.takePodsMade(), m.ours.takePodsMade()))
	if err != nil {
		m.fail(fmt.Errorf("harm that Kubernetes alone did not do: %w", err))
	}
	m.ours.givenUp = [comparedZones]bool{}
}

func (m *match) fail(err error) {
	path := filepath.Join(m.ours.Dir, "steps.log")
	m.ours.Must(os.WriteFile(path, []byte(strings.Join(m.played, "\n")+"\n"), 0o600))
	m.alone.Cloud.TakeHarms() // It is not ours to report.
	m.t.Fatalf("seed %d: %v\nThe steps of this round, with all of them in %s:\n%s", m.config.Seed, err, path, strings.Join(m.played[m.roundStart:], "\n"))
}

func newComparedArena(t testbed.T, bed *testbed.Bed, config Comparison, mode testbed.Mode) *arena {
	// With the default of 5 minutes, the luck of the backoff would decide which world is first.
	args := []string{"--timeout=" + callTimeout.String(), "--retry-interval-max=8s"}
	options := testbed.Options{Mode: mode, Replicas: replicas, Manual: true, Tuned: true, ProvisionerArgs: args, AttacherArgs: args, Driver: driverConfig()}
	options.Driver.Pick = simdriver.FirstPreferred
	failover := "fast"
	if config.Unattended && mode != testbed.Stock {
		failover, options.Driver.Name, options.Driver.ZoneKey = "auto", fencingDriver, fencingDriver+"/location"
		options.SidecarArgs = []string{"--fence-on=unresponsive", "--max-fenced=100%"}
		options.Roles = []string{"placement", "failover", "unattended", "leader-election"}
	}
	a := &arena{t: t, World: bed.World(t, options), workloads: make([]workload, comparedZones)}
	a.Patience = 5 * time.Minute
	a.link = a.SidecarLink()
	a.RefusePodDeletes(func(d testbed.PodDelete) bool {
		_, protected := a.protected.Load(zoneOf(d.Pod))
		return protected
	})
	a.countPodsMade()
	a.Create(a.annotatedClass(delayedClass, "fast"), a.annotatedClass(autoClass, failover))
	for z := range zone(comparedZones) {
		for i := range nodesPerZone {
			a.AddNodes(z.node(i))
		}
	}
	for range replicas {
		c := a.NewController()
		if c.Sidecar != nil {
			c.Sidecar.Path = cmp.Or(config.Sidecar, c.Sidecar.Path)
		}
		c.Start()
	}
	for z := range zone(comparedZones) {
		a.replace(int(z), z.workload(0, 1, false))
	}
	return a
}

// annotatedClass serves both worlds: the driver would refuse our keys as parameters.
func (a *arena) annotatedClass(name, failover string) *storagev1.StorageClass {
	class := a.Class(name, testbed.WaitForConsumer)
	class.Annotations = map[string]string{"zonekeeper/placement": "pin", "zonekeeper/failover": failover}
	return class
}

func (a *arena) countPodsMade() {
	factory := informers.NewSharedInformerFactoryWithOptions(a.Client, 0, informers.WithNamespace(a.Namespace))
	_, err := factory.Core().V1().Pods().Informer().AddEventHandler(cache.ResourceEventHandlerFuncs{AddFunc: func(object any) {
		a.mu.Lock()
		defer a.mu.Unlock()
		if pod, ok := object.(*corev1.Pod); ok {
			a.podsMade[zoneOf(pod.Name)]++
		}
	}})
	a.Must(err)
	stop := make(chan struct{})
	factory.Start(stop)
	a.t.Cleanup(func() { close(stop) })
}

func (a *arena) takePodsMade() (made [comparedZones]int) {
	a.mu.Lock()
	defer a.mu.Unlock()
	made, a.podsMade = a.podsMade, made
	return made
}

func (a *arena) count(summary *Summary) {
	summary.Attaches, summary.Detaches = len(a.Cloud.Calls(simdriver.Publish)), len(a.Cloud.Calls(simdriver.Unpublish))
	for _, method := range []simdriver.Method{simdriver.Create, simdriver.Delete, simdriver.Publish, simdriver.Unpublish} {
		summary.FailedCalls += len(slices.DeleteFunc(a.Cloud.Calls(method), func(c simdriver.Call) bool { return c.Code == codes.OK }))
	}
	for _, event := range a.Events("", "FailoverStarted") {
		if !strings.HasPrefix(event.InvolvedObject.Name, a.Name("")) {
			continue
		}
		if summary.Failovers += int(event.Count); strings.Contains(event.Message, "unattended") {
			summary.Unattended += int(event.Count)
		}
	}
}
