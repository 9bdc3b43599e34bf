//===- CoordinatorTest.cpp - How barriers of processes end ----------------===//

#include "lib/Runtime/Job/Coordinator.h"

#include <gtest/gtest.h>

using namespace suffuse::runtime;

static Coordinator::Time at(int seconds) {
  return Coordinator::Time(std::chrono::seconds(seconds));
}

static Arrival come(const std::string &seed = "0", bool isPatient = false) {
  return {{.purpose = "start",
           .agreements = {{"the seed", seed}},
           .note = seed,
           .timeout = Seconds(30),
           .isPatient = isPatient}};
}

static Arrival comeWithFailure(const std::string &problem) {
  return {{.timeout = Seconds(30)}, problem};
}

TEST(Coordinator, PassesOnNotesOnceAllHaveCome) {
  Coordinator coordinator(2);
  coordinator.admit(1, come(), at(0));
  EXPECT_FALSE(coordinator.decide(at(29)));
  coordinator.admit(0, come(), at(29));
  Outcome outcome = coordinator.decide(at(29)).value();
  EXPECT_FALSE(outcome.failure);
  EXPECT_EQ(outcome.notes, (std::vector<std::string>{"0", "0"}));
  EXPECT_FALSE(coordinator.decide(at(1000)));
}

TEST(Coordinator, NamesTheMinority) {
  Coordinator coordinator(12);
  for (int rank = 0; rank < 12; ++rank)
    coordinator.admit(rank, come(rank == 0 ? "8" : "7"), at(0));
  Outcome outcome = coordinator.decide(at(0)).value();
  EXPECT_EQ(outcome.failure, "the seed is 8 on rank 0, but 7 on ranks 1, 2, 3, "
                             "4, 5, 6, 7, 8 and 3 more");
  EXPECT_FALSE(outcome.isLost);
}

TEST(Coordinator, BlamesTheSilentRankAndNotOneThatWaitsForIt) {
  Coordinator coordinator(3);
  coordinator.admit(0, comeWithFailure("rank 0 waited for rank 1"), at(100));
  coordinator.hear(1, at(102));
  Outcome outcome = coordinator.decide(at(103)).value();
  EXPECT_EQ(outcome.failure, "rank 2 does not answer: it has been stopped, "
                             "killed or cut off; rank 0 waited for rank 1");
  EXPECT_TRUE(outcome.isLost);
}

TEST(Coordinator, ReportsTheFirstFailureAndNoRankIfAllHadIt) {
  for (bool isCommon : {false, true}) {
    Coordinator coordinator(2);
    coordinator.admit(1, comeWithFailure("no file"), at(0));
    coordinator.admit(0, comeWithFailure(isCommon ? "no file" : "stopped"),
                      at(1));
    EXPECT_EQ(coordinator.decide(at(1)).value().failure,
              isCommon ? "no file" : "rank 1: no file");
  }
}

TEST(Coordinator, IsPatientOnlyIfAskedAndOnlyWithTheLiving) {
  Coordinator strict(2), patient(2);
  strict.admit(0, come(), at(0));
  strict.hear(1, at(30));
  EXPECT_EQ(strict.decide(at(31)).value().failure,
            "rank 1 did not come within 30 s to start");

  patient.admit(0, come("0", /*isPatient=*/true), at(0));
  patient.hear(1, at(1000));
  EXPECT_FALSE(patient.decide(at(1029)));
  EXPECT_TRUE(patient.decide(at(1031)).value().isLost);
}

TEST(Coordinator, GivesUpOnARankThatAnswersButNeverStops) {
  Coordinator coordinator(2);
  coordinator.admit(0, comeWithFailure("no file"), at(0));
  coordinator.hear(1, at(35));
  EXPECT_EQ(coordinator.decide(at(35)).value().failure,
            "rank 0: no file; rank 1 did not stop within 30 s");
}
