import dataclasses

from absl.testing import parameterized

from t2rl.problems.wifi import bianchi
from t2rl.problems.wifi.hparams import ChannelHParams, MeasurementHParams
from t2rl.problems.wifi.measurement import measure_dcf
from tests import support

FHSS = ChannelHParams(
    data_rate_mbps=1,
    payload_bytes=1023,
    header_bytes=50,
    slot_us=50,
    sifs_us=28,
    difs_us=128,
    ack_us=240,
    cts_us=240,
    rts_us=288,
    timeout_us=0,
    propagation_us=1,
)


def simulate(channel, rounds=200_000):
    lengths = MeasurementHParams(eval_starts=1, eval_dcf_rounds=rounds)
    return measure_dcf(channel, lengths, seed=0).metrics()


class BianchiTest(support.TestCase):
    @parameterized.parameters(
        (ChannelHParams(), False, 2160, 2160),
        (ChannelHParams(), True, 2250, 110),
        (FHSS, False, 8982, 8713),
        (FHSS, True, 9568, 417),
    )
    def test_round_durations(self, channel, rts_cts, success_us, collision_us):
        channel = dataclasses.replace(channel, rts_cts=rts_cts)
        self.assertEqual((channel.success_us, channel.collision_us), (success_us, collision_us))

    @parameterized.parameters(
        (1, 0.117647, 0, 5.3691, 5.1613),
        (5, 0.076149, 0.271536, 4.6676, 5.2311),
        (50, 0.018290, 0.595267, 3.4016, 5.1506),
    )
    def test_known_solutions(self, count, tau, collision_rate, basic_mbps, rts_cts_mbps):
        basic = bianchi.predict(ChannelHParams(num_stations=count))
        handshake = bianchi.predict(ChannelHParams(num_stations=count, rts_cts=True))
        self.assertAlmostEqual(basic.attempt_probability, tau, places=6)
        self.assertAlmostEqual(basic.collision_rate, collision_rate, places=6)
        self.assertAlmostEqual(basic.throughput_mbps, basic_mbps, places=4)
        self.assertAlmostEqual(handshake.throughput_mbps, rts_cts_mbps, places=4)

    def test_the_ceiling_pays_for_difs_and_ack_but_no_handshake(self):
        self.assertAlmostEqual(bianchi.tdma_ceiling_mbps(ChannelHParams(rts_cts=True)), 1200 / 216)
        self.assertEqual(bianchi.tdma_ceiling_mbps(ChannelHParams(offered_load_mbps=2)), 2)

    @parameterized.parameters(False, True)
    def test_the_simulator_is_within_a_percent_for_1_to_50_stations(self, rts_cts):
        for count in range(1, 51):
            channel = ChannelHParams(num_stations=count, rts_cts=rts_cts)
            model, measured = bianchi.predict(channel), simulate(channel)
            gap = measured["throughput_mbps"] / model.throughput_mbps - 1
            self.assertLess(abs(gap), 0.01, count)
            self.assertAlmostEqual(measured["collision_rate"], model.collision_rate, delta=0.015)

    @parameterized.parameters(
        (2, 32, 3, 0.8473, 0.8189),
        (10, 32, 3, 0.7532, 0.8371),
        (50, 32, 3, 0.5529, 0.8270),
        (20, 32, 5, 0.6975, 0.8362),
        (1, 128, 3, 0.6732, 0.6422),
        (50, 128, 3, 0.7252, 0.8363),
    )
    def test_fhss_parameters(self, count, window, stages, basic, handshake):
        for rts_cts, expected in ((False, basic), (True, handshake)):
            channel = dataclasses.replace(
                FHSS,
                num_stations=count,
                min_window=window,
                max_backoff_stage=stages,
                rts_cts=rts_cts,
            )
            self.assertAlmostEqual(bianchi.predict(channel).throughput_mbps, expected, places=4)
            self.assertAlmostEqual(simulate(channel)["throughput_mbps"] / expected, 1, delta=0.01)

    def test_frame_errors_agree_with_the_model(self):
        channel = ChannelHParams(num_stations=10, frame_error_rate=0.2)
        model, measured = bianchi.predict(channel), simulate(channel)
        self.assertAlmostEqual(measured["throughput_mbps"] / model.throughput_mbps, 1, delta=0.01)
        self.assertAlmostEqual(
            measured["failure_rate"], 1 - 0.8 * (1 - measured["collision_rate"]), delta=0.004
        )

    def test_frozen_counters_beat_the_model_in_a_crowd(self):
        channel = ChannelHParams(num_stations=50, freeze_backoff=True)
        ratio = simulate(channel)["throughput_mbps"] / bianchi.predict(channel).throughput_mbps
        self.assertAlmostEqual(ratio, 1.029, delta=0.006)
